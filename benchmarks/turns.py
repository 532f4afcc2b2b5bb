"""Run on the node: time commands in turns, and print the median seconds of each as JSON.

$ROUNDS is a number, and $CASES is '{"name": ["program", "argument"]}'.
A command's time ends as it does for Slurm: when the command has exited and its output is closed.
Its output must fit into a pipe.
"""

import json
import os
import random
import statistics
import sys
import time


def seconds(argv, env):
    reader, writer = os.pipe()
    start = time.perf_counter()
    pid = os.posix_spawn(argv[0], argv, env, file_actions=[(os.POSIX_SPAWN_DUP2, writer, 1)])
    os.close(writer)
    _, status = os.waitpid(pid, 0)
    while os.read(reader, 1 << 16):
        pass
    closed = time.perf_counter() - start
    os.close(reader)
    if status:
        sys.exit(f"{argv} failed")
    return closed


cases, rounds = json.loads(os.environ.pop("CASES")), int(os.environ.pop("ROUNDS"))
os.environ.pop("PYTHONHOME", None)
times = {name: [] for name in cases}
order = random.Random(0)
for _ in range(rounds):
    for name in order.sample(list(cases), len(cases)):
        times[name].append(seconds(cases[name], dict(os.environ)))
print(json.dumps({name: statistics.median(taken) for name, taken in times.items()}))
