"""Every Slurm version at which a behaviour that matters to us changes, each with its source.

A name says what holds from that version on: `slurm.version() >= versions.NAME`.
"""

# Slurm's source, slurmstepd/task.c: before it, a TaskProlog's exit status is ignored.
TASK_PROLOG_CAN_REFUSE = (22, 5)
# Slurm's source, parse_config.c: before it, a relative path starts at the including file.
INCLUDE_STARTS_AT_SLURM_CONF = (23, 2)
# Slurm's release notes for 23.11; run on 24.11 and 26.05. "scontrol show slurmd" then shows the time.
RECONFIGURE_RESTARTS_DAEMONS = (23, 11)
# Run on 22.05, which hands out too many shards after slurmctld restarts, and on 24.11 and 26.05.
SHARDS_SURVIVE_A_RESTART = (24, 11)
