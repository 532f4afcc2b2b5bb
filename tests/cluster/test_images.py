"""Under pyxis the TaskProlog runs inside an image, which has only a shell and what the enroot file mounts."""

from pathlib import Path

import pytest
from testnode import REFERENCE_TABLE as TABLE

MOUNT_FILE = (Path(__file__).parents[2] / "contrib/enroot/50-mig-task-prolog.fstab").read_text()
HOOK = "/opt/mig/bin/mig-task-prolog"
ONE_2G = "--gres=gpu:H100_2g.20gb:1"
BOUND = ("-n2", "--gres=gpu:H100_3g.40gb:2", "--gpu-bind=single:1")
# As enroot does under ENROOT_RESTRICT_DEV: the image's /dev has only the caps that the task can open.
ENTER = f"""\
#!/bin/sh
[ -n "$RESTRICT_DEV" ] || exec /usr/sbin/chroot /$IMAGE {HOOK}
exec /usr/bin/unshare --mount sh -c '
    mount -t tmpfs caps /$IMAGE/dev/nvidia-caps
    for cap in /dev/nvidia-caps/*; do
        [ -r $cap ] && : > /$IMAGE$cap && mount --bind $cap /$IMAGE$cap
    done
    exec /usr/sbin/chroot /$IMAGE {HOOK}'
"""


def make_image(cluster, name, shell, mount_file):
    script = f"mkdir -p /{name}/dev /{name}/proc /{name}/bin; cp {shell} /{name}/bin/sh\n"
    script += f"mount --bind /dev /{name}/dev; mount --bind /proc /{name}/proc\n"
    script += f"for file in $(ldd {shell} | grep -o '/[^ ]*'); do cp -L --parents $file /{name}; done\n"
    for line in mount_file.splitlines():
        if not line.startswith("#"):
            source, target, _, options, *_ = line.split()
            make = "install -D /dev/null" if "x-create=file" in options else "mkdir -p"
            script += f"{make} /{name}{target}; mount --bind -o ro {source} /{name}{target}\n"
    cluster.run(["sh", "-ec", script], check=True)


@pytest.fixture(scope="module", params=["none", "v2"])
def images(boot_for_module, request):
    """Jobs run as root, to enter an image."""
    cluster = boot_for_module(
        "24.11", request.param, hooks="all", slurm_conf="TaskProlog=/enter", files={"/enter": ENTER}
    )
    cluster.settings()
    cluster.run("mkdir /run/slurm-mig-prolog", check=True)
    for shell in ("dash", "bash", "busybox"):
        make_image(cluster, shell, f"/usr/bin/{shell}", MOUNT_FILE)
    without_table = "".join(line for line in MOUNT_FILE.splitlines(True) if not line.startswith("/run/"))
    make_image(cluster, "old", "/usr/bin/dash", without_table)
    return cluster


def srun(cluster, image, *request, **env):
    return cluster.srun(*request, user="root", env={"IMAGE": image, **env})


@pytest.mark.parametrize("shell", ["dash", "bash", "busybox"])
def test_tasks_are_bound_with_nothing_but_a_shell(images, shell):
    assert srun(images, shell, ONE_2G)[0].devices == (TABLE[8],)
    tasks = srun(images, shell, *BOUND)
    assert ([task.devices for task in tasks], tasks.stdout) == ([TABLE[11:12], TABLE[12:13]], "")


def test_tasks_are_bound_where_the_image_lacks_the_files_of_denied_slices(images):
    tasks = srun(images, "dash", *BOUND, RESTRICT_DEV="yes")
    assert ([task.devices for task in tasks], tasks.stdout) == ([TABLE[11:12], TABLE[12:13]], "")


def test_a_job_that_the_prolog_could_give_no_dynamic_slice_is_refused(images):
    job = images.hold(ONE_2G, user="root", env={"IMAGE": "dash"})
    images.write(f"/run/slurm-mig-prolog/job-{job.id}.devices", 'refused: ["no room", "try again"]\n')
    tasks = images.srun(f"--jobid={job.id}", user="root", env={"IMAGE": "dash"}, check=False)
    job.cancel()
    images.cancel_all()
    assert (tasks.returncode, "has no dynamic slice" in tasks.stdout) == (1, True)


def test_with_the_mount_file_of_the_last_release_a_task_runs_unbound(images):
    assert srun(images, "old").stdout == ""
    tasks = srun(images, "old", ONE_2G)
    assert tasks[0].devices == (("0",) if images.confined else ("8",))
    warnings = [line for line in tasks.stdout.splitlines() if "our Python is absent here" in line]
    assert (len(warnings), tasks.stdout.count("\n")) == ((0, 0) if images.confined else (1, 1))
