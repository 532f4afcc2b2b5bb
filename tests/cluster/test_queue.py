"""What we read of the queue, from each Slurm's own squeue."""

import json

from watching import ON_SMALL

READ = """
import json
from slurm_mig_prolog.dynamic.offers import asked_types, waiting_jobs
from slurm_mig_prolog.slurm.installation import Installation
from slurm_mig_prolog.slurm.queue import listed_jobs
from slurm_mig_prolog.system.machine import Machine
jobs = {}
print(json.dumps([dict(job._asdict(), user=job.user, gpu_types=sorted(asked_types(job))) for job in jobs]))
"""
SLURM = "Installation(Machine(), None, 30)"


def read(cluster, call):
    return json.loads(cluster.run(["/opt/mig/bin/python", "-c", READ.format(call)], check=True).stdout)


def test_every_way_to_ask_for_a_gpu_gives_its_type(shared, slurm):
    cluster = shared(slurm, "none", **ON_SMALL)
    requests = {
        "--gres=gpu:H100:1,gpu:H100_3g.40gb:1": ["H100", "H100_3g.40gb"],
        "--gres=gpu:H100": ["H100"],
        "--gres=gpu": [""],
        "--gpus=H100_3g.40gb:1": ["H100_3g.40gb"],
        "--gpus-per-node=2": [""],
        "--gpus-per-task=H100_1g.10gb:1 -n1": ["H100_1g.10gb"],
        "--gpus-per-socket=H100:1 --sockets-per-node=1": ["H100"],
    }
    jobs = {str(cluster.sbatch("--hold", *words.split()).id): types for words, types in requests.items()}
    cluster.sbatch("--hold")
    assert {job["name"]: job["gpu_types"] for job in read(cluster, f"waiting_jobs({SLURM})")} == jobs


def test_a_running_job_has_its_owner_and_end_time(shared, slurm):
    cluster = shared(slurm, "none", **ON_SMALL)
    limited, endless = cluster.hold("--time=5"), cluster.hold(user="other")
    jobs = read(cluster, f"listed_jobs({SLURM}, 'node01')")
    assert [(job["name"], job["user"], job["end_time"]) for job in jobs] == [
        (str(limited.id), "user", limited.field("EndTime")),
        (str(endless.id), "other", ""),
    ]


def test_a_uid_above_two_billion_is_read(boot, slurm):
    cluster = boot(slurm, "none", **ON_SMALL)
    cluster.run("echo large:x:3000000000:100::/tmp:/bin/sh >> /etc/passwd", check=True)
    cluster.run(
        "setpriv --reuid=3000000000 --regid=100 --clear-groups sbatch -H -G1 -D/tmp --wrap=true", check=True
    )
    assert [(job["uid"], job["user"]) for job in read(cluster, f"waiting_jobs({SLURM})")] == [
        (3000000000, "large")
    ]
