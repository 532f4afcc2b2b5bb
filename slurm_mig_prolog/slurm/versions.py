"""Every Slurm version at which a behaviour that matters to us changes, each with its source.

A name says what holds from that version on: `slurm.version() >= versions.NAME`. "Run on" means that we
saw it on those versions only; the boundary is then the first of them that behaves the new way.
"""

# The last series whose source we have read. Of 26.11 that was a release candidate, which we have not run.
NEWEST_KNOWN_SERIES = (26, 11)

# Configuration files

# Slurm's source, parse_config.c: before it, a relative path starts at the including file.
INCLUDE_STARTS_AT_SLURM_CONF = (23, 2)
# Slurm's commit 4438cab1d8: before it, mps or shard in GresTypes makes a GPU of each file of a slice.
SHARING_TAKES_MULTIPLE_FILES = (23, 2, 7)
# Run on 22.05 and 24.11: slurmctld refuses a Cores= with part of a socket, or past the last core.
CORES_MUST_BE_WHOLE_SOCKETS = (24, 11)
# Slurm's commit 06fa614909, and run on 26.05: it refuses some sockets too, unless they are all of them.
CORES_MUST_BE_ONE_SOCKET_OR_ALL = (25, 11)
# Slurm's commit 8c8a00de84: before it, slurmd reports the machine's own sockets. Run on 24.11 and 26.05.
SLURMD_TAKES_THE_CONFIGURED_SOCKETS = (25, 11)
# Run on 22.05, 24.11 and 26.05: with shards or MPS, slurmctld checks Links= of GPUs without a Type too.
SHARING_READS_LINKS = (24, 11)
# Run on 22.05, 24.11 and 26.05: Slurm's daemons stop at a key of cgroup.conf that they do not know.
CGROUP_CONF_REFUSES_TASK_AFFINITY = (22, 5)
CGROUP_CONF_REFUSES_KMEM = (24, 11)
# The series after the last one that we saw refuse the key.
CGROUP_CONF_MAY_KNOW_CONTROLLERS = (23, 2)
CGROUP_CONF_MAY_KNOW_SLICE = (25, 5)
# Slurm's source: UUID=, ChunkSizes=, ChunkOrder= and DmemRegion=; and ConstrainDeviceMemory= in cgroup.conf.
GRES_CONF_KNOWS_UUID = (26, 11)
CGROUP_CONF_KNOWS_DEVICE_MEMORY = (26, 11)

# AutoDetect

# Slurm's changelog: before it, AutoDetect=nvml takes the wrong caps where a GPU's minor is not its index.
NVML_FINDS_CAPS_BY_MINOR = (22, 5, 6)
# Slurm's source, gpu_nvml.c: 22.05 rounds a slice's memory itself, and calls an H100's 7g.80gb "7g.79gb".
NVML_MAY_NAME_SLICES_AS_THE_DRIVER = (23, 2)
# Run on 24.11 and 26.05. We do not know which release between these two changed it.
NVML_NAMES_SLICES_AS_THE_DRIVER = (24, 11)
# Run on 22.05, which sorts slices in among the whole GPUs, and on 24.11, which puts them last.
NVML_MAY_SORT_SLICES_LAST = (23, 2)
NVML_SORTS_SLICES_LAST = (24, 11)
# Slurm's changelog: before it, AutoDetect=nvml can confine a job to the wrong slices.
NVML_CONFINES_TO_THE_RIGHT_SLICES = (23, 2, 7)
# Slurm's changelog: before it, AutoDetect=nvml gives all tasks of --gpus-per-task the same UUID.
NVML_GIVES_EACH_TASK_ITS_UUID = (23, 11, 4)
# Slurm's commit 12cea079f4: it falls back to libnvidia-ml.so.1. Before, it needs the link libnvidia-ml.so.
NVML_LOADS_BY_SONAME = (24, 5, 5)
# Run on Debian's 22.05, 24.11 and 26.05. In this series alone, slurmd stops if the nvml plugin is missing.
DEBIAN_SERIES_THAT_NEEDS_THE_NVML_PLUGIN = (24, 11)
# Slurm's gres.conf(5): AutoDetect=full, which is also the default for a dynamic node without GPU lines.
DYNAMIC_NODES_AUTODETECT = (26, 5)

# A task's environment

# Slurm's source, slurmstepd/task.c: before it, a TaskProlog's exit status is ignored.
TASK_PROLOG_CAN_REFUSE = (22, 5)
# Slurm's changelog, and run on 22.05: before it, a typed --gpus-per-task names no device.
TYPED_GPUS_PER_TASK_NAMES_DEVICES = (23, 2, 0)
# Slurm's source, slurmstepd/container.c: before it, config.json is written before the TaskProlog runs.
TASK_PROLOG_REACHES_CONTAINERS = (23, 2)
# Slurm's source, gres.c: up to 25.11, any Flags= without an env flag turns CUDA_VISIBLE_DEVICES off.
ANY_FLAG_DROPS_THE_DEFAULT_VARIABLES = (23, 2)
ONLY_ENV_FLAGS_DROP_THE_DEFAULT_VARIABLES = (26, 5)

# Daemons

# Slurm's release notes for 23.11; run on 24.11 and 26.05. "scontrol show slurmd" then shows the time.
RECONFIGURE_RESTARTS_DAEMONS = (23, 11)
# Run on 22.05, which hands out too many shards after slurmctld restarts, and on 24.11 and 26.05.
SHARDS_SURVIVE_A_RESTART = (24, 11)
# Slurm's source, cgroup_v2.c, and run on 26.05. Before it, and with CgroupJobIdPaths, the name is job_ID.
CGROUPS_ARE_NAMED_BY_SLUID = (26, 5)

# The code handles both sides of these boundaries alike, so they need no name.
#
# 22.05.1  A TaskProlog no longer starts with standard input and error closed (run_command.c).
# 24.05    PrologFlags=RunInJob, which confines the Prolog (slurm.conf(5)).
# 24.05.2  allow-task-sharing gives a task positions; in 23.11, its true indices (gres.c, bit_consolidate).
# 24.11    AutoDetect=nvidia (gres.conf(5)).
# 24.11    --gpu-bind no longer leaves out the count for shards and MPS (run on 22.05 and 24.11).
# 24.11    slurmctld writes its complaint about GRES over a node's drain reason (run on 22.05 and 24.11).
# 25.05    PrologTimeout and EpilogTimeout, beside PrologEpilogTimeout (slurm.conf(5)).
# 25.11    TaskProlog= may be relative to slurm.conf, and configless ships the file (slurmstepd/task.c).
# 25.11.3  With CLONE_NEWUSER and disable_bpf_token in namespace.yaml, only the job is confined (source).
# 26.05    The step that mpirun starts has no SLURM_GPUS_ON_NODE (run on 24.11 and 26.05).
