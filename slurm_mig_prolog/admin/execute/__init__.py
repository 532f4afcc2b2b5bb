"""Running a command on the devices of its task or rank."""
