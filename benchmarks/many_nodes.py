"""How the commands about many nodes grow with the cluster. Exits 1 where a limit is passed.

    .venv/bin/python benchmarks/many_nodes.py

It needs neither root nor Slurm. Each node has 14 slices, and lines of its own in both files, which costs
the most. In the faulty files, every line has File= for MultipleFiles=.
The times are CPU seconds of the whole command, the least of three runs.
"""

import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]
EXAMPLE = json.loads((CHECKOUT / "contrib/examples/h100x4.json").read_text())
(EXAMPLE_LINES,) = EXAMPLE["facts"]["gres.conf"].values()
GPU_LINES = [line[line.index("Name=gpu") :] for line in EXAMPLE_LINES.splitlines() if "Name=gpu" in line]
GRES = "gpu:H100_1g.10gb:8,gpu:H100_2g.20gb:3,gpu:H100_3g.40gb:2,gpu:H100_7g.80gb:1"
MAIN = "import sys; from slurm_mig_prolog.cli.main import main; sys.exit(main())"
MAX_SECONDS_FOR_1000_NODES = 5
MAX_GROWTH = 1.5  # of the time for each node, from the smallest cluster to the largest


def write_cluster(directory, count, with_snapshots, is_faulty):
    names = [f"gpu{number:04}" for number in range(count)]
    files = {
        "slurm.conf": "GresTypes=gpu\nTaskPlugin=task/cgroup\n"
        + "".join(f"NodeName={n} Gres={GRES}\n" for n in names),
        "gres.conf": "".join(f"NodeName={name} {line}\n" for name in names for line in GPU_LINES),
        "cgroup.conf": "ConstrainDevices=yes\n",
    }
    if is_faulty:
        files["gres.conf"] = files["gres.conf"].replace("MultipleFiles", "File")
    facts = dict(EXAMPLE["facts"])
    for kind, text in files.items():
        (directory / kind).write_text(text)
        facts[kind] = dict.fromkeys(facts[kind], text)
    for name in names if with_snapshots else ():
        (directory / f"{name}.json").write_text(json.dumps({**EXAMPLE, "node": name, "facts": facts}))
    return sorted(directory.glob("*.json"))


def cpu_seconds(words):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run([sys.executable, "-c", MAIN, *words], cwd=CHECKOUT, capture_output=True, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode > 2 or done.stderr or "gpu[0000-" not in done.stdout:
        sys.exit(f"{words[0]} failed:\n{done.stdout[-1000:]}{done.stderr[-1000:]}")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure(command, counts, is_faulty=False):
    seconds = {}
    for count in counts:
        with tempfile.TemporaryDirectory() as directory:
            snapshots = write_cluster(Path(directory), count, "--files-only" not in command, is_faulty)
            words = [*command.split(), *(snapshots or ["--slurm-conf", f"{directory}/slurm.conf"])]
            seconds[count] = min(cpu_seconds(words) for _ in range(3))
        print(f"{command:20} {count:5} {'faulty ' * is_faulty}nodes {seconds[count]:6.2f} s", flush=True)
    first, last = counts[0], counts[-1]
    is_linear = seconds[last] / last <= MAX_GROWTH * seconds[first] / first
    return is_linear and seconds.get(1000, 0) <= MAX_SECONDS_FOR_1000_NODES


cases = {"check --files-only": (250, 1000, 4000), "check": (20, 200), "gres-conf": (20, 200)}
failed = [command for command, counts in cases.items() if not measure(command, counts)]
failed += [] if measure("check --files-only", (250, 1000), is_faulty=True) else ["check on faulty files"]
sys.exit(f"past the limit: {', '.join(failed)}" if failed else 0)
