"""Slurm's own --container, with a runtime that only prints what config.json gives the container."""

import json

from testnode import REFERENCE_TABLE as TABLE

OCI_CONF = """\
RunTimeQuery="true"
RunTimeKill="true"
RunTimeDelete="true"
RunTimeRun="grep -o CUDA_VISIBLE_DEVICES=[-A-Za-z0-9]* %b/config.json"
"""
CONFIG = {"root": {"path": "rootfs"}, "process": {"args": ["x"], "env": []}, "mounts": [], "annotations": {}}


def test_an_unconfined_container_gets_its_uuid_or_is_refused(boot, slurm):
    cluster = boot(slurm, hooks="all", files={"/etc/slurm/oci.conf": OCI_CONF})
    make_bundle = "mkdir -p bundle/rootfs; cat > bundle/config.json"
    cluster.run(make_bundle, user="user", input=json.dumps(CONFIG), check=True)
    done = cluster.run("srun --container=/home/user/bundle --gres=gpu:H100_7g.80gb:1 true", user="user")
    if slurm == "22.05":
        assert (done.returncode, "cannot be given its UUIDs" in done.stdout) == (1, True)
    else:
        assert set(done.stdout.split()) == {f"CUDA_VISIBLE_DEVICES={TABLE[13]}"}
