"""Running the playbooks of contrib/ansible with the real ansible-core, on a test cluster."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

from .product import CHECKOUT

PLAYBOOKS = CHECKOUT / "contrib/ansible"
# What sudo gives. It lacks /opt/mig/bin.
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
TIMEOUT = 600


class Ansible:
    """`directory` is the admin's own, with the inventory. node01 is also the controller."""

    def __init__(self, cluster, directory, **variables):
        self.directory = directory
        hosts = {name: {"sandbox_enter": _enter(node.pid)} for name, node in cluster.nodes.items()}
        connection = {"ansible_connection": "sandbox", "ansible_user": "root"}
        groups = {
            "slurm_controller": {"hosts": {"node01": None}},
            "slurm_gpu": {
                "hosts": {name: None for name, node in cluster.nodes.items() if node.hardware.gpus}
            },
        }
        variables = {"ansible_python_interpreter": "/usr/bin/python3", **connection, **variables}
        inventory = {"slurm_cluster": {"hosts": hosts, "children": groups, "vars": variables}}
        self.write("inventory.json", json.dumps(inventory))
        self.write("ansible.cfg", "")

    def write(self, name, text):
        (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
        (self.directory / name).write_text(text)

    def start(self, playbook, *options, **variables):
        environment = {
            "PATH": PATH,
            "LANG": "C.UTF-8",
            "HOME": self.directory,
            "ANSIBLE_CONFIG": self.directory / "ansible.cfg",
            "ANSIBLE_CONNECTION_PLUGINS": Path(__file__).with_name("ansible_plugins"),
            "ANSIBLE_INTERNAL_POLL_INTERVAL": "0.02",
        }
        argv = [
            Path(sys.executable).with_name("ansible-playbook"),
            "-i",
            "inventory.json",
            PLAYBOOKS / playbook,
        ]
        return subprocess.Popen(
            [*argv, "-e", json.dumps(variables), *options],
            cwd=self.directory,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, playbook, *options, status=0, **variables):
        return finish(self.start(playbook, *options, **variables), status)


def finish(process, status=0):
    """The playbook's output."""
    try:
        output = process.communicate(timeout=TIMEOUT)[0]
    finally:
        process.kill()
    print(output)
    assert process.returncode == status, output[-4000:]
    return output


def changed_hosts(output):
    return re.findall(r"(?m)^(\w+) +: ok=\d+ +changed=[1-9]", output)


def _enter(pid):
    namespaces = [shutil.which("nsenter"), f"-t{pid}", "-m", "-u", "-i", "-n", "-p", "-C"]
    return [*namespaces, "/usr/bin/env", "-i", "--chdir=/root", f"PATH={PATH}", "HOME=/root", "LANG=C.UTF-8"]
