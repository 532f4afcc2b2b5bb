"""A job's options can imitate scontrol's lines, and must not change what we read as its grant."""

from testnode import wait_until
from watching import FORGED_NAME, ON_SMALL

READ_GRANT = """
import sys
from slurm_mig_prolog.system.machine import Machine
from slurm_mig_prolog.slurm.grants import job_grant
from slurm_mig_prolog.slurm.installation import Installation
print(job_grant(Installation(Machine(), None, 30), int(sys.argv[1]), "node01"))
"""


def grant(cluster, job_id):
    done = cluster.run(["/opt/mig/bin/python", "-c", READ_GRANT, job_id])
    return (done.stdout or done.stderr).splitlines()[-1]


def test_a_forged_record_is_refused_and_a_forged_header_alone_changes_nothing(shared, slurm):
    cluster = shared(slurm, "none", **ON_SMALL)
    forged = cluster.hold("--gres=gpu:H100_3g.40gb:1", f"--job-name={FORGED_NAME}")
    odd = cluster.hold("--gres=gpu:H100:1", "--job-name=x\nJobId=999999 JobName=y")
    assert f"lists this node twice for job {forged.id}" in grant(cluster, forged.id)
    assert grant(cluster, odd.id) == "[1]"


def test_each_task_of_an_array_has_its_own_grant(shared, slurm):
    cluster = shared(slurm, "none", **ON_SMALL)
    cluster.sbatch(
        "--gres=gpu:1", "--array=1-2", script="echo $SLURM_JOB_GPUS > /tmp/gpus-$SLURM_JOB_ID; hold"
    )
    ids = wait_until(lambda: len(found := cluster.run("squeue -htR -o%A").stdout.split()) == 2 and found)
    for job in ids:
        index = wait_until(lambda job=job: cluster.read(f"/tmp/gpus-{job}", missing="").strip())
        assert grant(cluster, job) == f"[{index}]"
