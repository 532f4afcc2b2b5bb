"""The operating system: reading the machine, child processes, files, locks and syslog."""
