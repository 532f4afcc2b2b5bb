"""Run on the node, for a running job: time its hooks and the listing script in turns, and print JSON.

Usage: dynamic_turns.py ROUNDS JOB_ID
"""

import ctypes
import json
import os
import sys
import time

import pynvml

HOOK, QUIET = ["/opt/mig/bin/mig-prolog"], [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
PROFILE_1G, LAST_START = 19, 6


def run(argv, context=""):
    env = dict(os.environ, SLURM_JOB_ID=sys.argv[2], SLURM_JOB_GPUS="0", SLURM_SCRIPT_CONTEXT=context)
    start = time.perf_counter()
    usage = os.wait4(os.posix_spawn(argv[0], argv, env, file_actions=QUIET), 0)[2]
    return {"wall": time.perf_counter() - start, "cpu": usage.ru_utime + usage.ru_stime}


def timed(work):
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    return result, {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}


def create():
    place = pynvml.c_nvmlGpuInstancePlacement_t(LAST_START, 1)
    gpu = pynvml.nvmlDeviceGetHandleByIndex(pynvml.nvmlDeviceGetCount() - 1)
    gi = pynvml.nvmlDeviceCreateGpuInstanceWithPlacement(gpu, PROFILE_1G, ctypes.byref(place))
    return gi, pynvml.nvmlGpuInstanceCreateComputeInstance(gi, 0)


def one_round():
    """The Epilog destroys the slice that the Prolog made. Each is shown without the driver's own time."""
    (gi, ci), creating = timed(create)
    _, destroying = timed(lambda: (pynvml.nvmlComputeInstanceDestroy(ci), pynvml.nvmlGpuInstanceDestroy(gi)))
    epilog, prolog = run(HOOK, "epilog_slurmd"), run(HOOK, "prolog_slurmd")
    return {
        "Prolog": {clock: prolog[clock] - creating[clock] for clock in prolog},
        "Epilog": {clock: epilog[clock] - destroying[clock] for clock in epilog},
        "listing": run([sys.executable, "/srv/listing.py"]),
    }


pynvml.nvmlInit()
print(json.dumps([one_round() for _ in range(int(sys.argv[1]))]))
