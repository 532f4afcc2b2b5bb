"""An Ansible connection to a test node. It enters the node's namespaces, and uses no network."""

import shlex
import subprocess
from pathlib import Path

from ansible.errors import AnsibleConnectionFailure, AnsibleError
from ansible.plugins.connection import ConnectionBase

DOCUMENTATION = """
name: sandbox
short_description: Run in a test node
options:
  enter:
    description: The command that runs another in the node.
    type: list
    required: true
    vars:
      - name: sandbox_enter
"""


class Connection(ConnectionBase):
    transport = "sandbox"
    has_pipelining = True

    def _connect(self):
        self._connected = True
        return self

    def close(self):
        self._connected = False

    def is_pipelining_enabled(self, wrap_async=False):
        return True

    def exec_command(self, cmd, in_data=None, sudoable=True):
        argv = [*self.get_option("enter"), "/bin/sh", "-c", cmd]
        done = subprocess.run(argv, input=in_data or b"", capture_output=True, env={}, umask=0o77)
        if done.stderr.startswith(b"nsenter:"):
            raise AnsibleConnectionFailure(done.stderr.decode())
        return done.returncode, done.stdout, done.stderr

    def put_file(self, in_path, out_path):
        self._must_run(f"cat > {shlex.quote(out_path)}", Path(in_path).read_bytes())

    def fetch_file(self, in_path, out_path):
        Path(out_path).write_bytes(self._must_run(f"cat {shlex.quote(in_path)}"))

    def _must_run(self, command, data=None):
        status, output, errors = self.exec_command(command, data)
        if status:
            raise AnsibleError(errors.decode())
        return output
