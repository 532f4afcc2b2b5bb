"""Users who go on submitting jobs while an admin works."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

from testnode import wait_until


@contextlib.contextmanager
def jobs_meanwhile(cluster, *request):
    """One job after another. Gives their tasks so far, and fails if any job does."""
    tasks, is_over = [], threading.Event()

    def submit():
        while not is_over.wait(3):
            (task,) = cluster.sbatch(*request, script="srun probe").wait(timeout=600)
            tasks.append(task)

    with ThreadPoolExecutor() as pool:
        stream = pool.submit(submit)
        try:
            wait_until(lambda: tasks or stream.done(), "the first job")
            yield tasks
            so_far = len(tasks)
            # On 22.05, an srun that meets a restart of slurmctld can wait two minutes for its step.
            wait_until(lambda: len(tasks) > so_far or stream.done(), "one more job", timeout=240)
        except BaseException:
            print(cluster.run("squeue -O JobID,State,Reason,RestartCnt; sinfo -N").stdout)
            is_over.set()
            cluster.cancel_all()
            raise
        is_over.set()
        stream.result()


def assert_bound(tasks):
    """Each task was given the one device that the kernel let it open."""
    assert [(len(task.devices), set(task.devices)) for task in tasks] == [
        (1, task.reachable) for task in tasks
    ]
