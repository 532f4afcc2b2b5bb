"""The lines of docs/check.md, with the real clush."""

import os
import re
import subprocess
import sys
from pathlib import Path

from testnode import Gpu, Hardware, Slice
from testnode.sandbox import PATH

CHECKOUT = Path(__file__).parents[2]
HALVES = Hardware([Gpu(slices=[Slice("3g.40gb"), Slice("3g.40gb")])])
# In place of ssh, whose last two arguments are the host and the command. It reaches only the test's nodes.
ENTER = """\
#!/bin/bash
case ${{@: -2:1}} in
{cases}
    *) echo "no such node" >&2; exit 255 ;;
esac
exec nsenter -t "$pid" -m -u -i -n -p -C env -i PATH={path} sh -c "${{@: -1}}"
"""
MAIN = "import sys; from slurm_mig_prolog.cli.main import main; sys.exit(main())"
RESOLVE = f'mig-resolve() {{ "{sys.executable}" -c "{MAIN}" "$@"; }}'


def test_snapshots_that_clush_collects_show_the_odd_nodes(boot, tmp_path):
    cluster = boot("24.11", "v2", hardware=[HALVES] * 3, start=False)
    cluster.write("/etc/mig-resolve/mig-resolve.conf", "Mode=log\n", node="node02")
    cluster.nodes["node03"].driver.destroy(0, 2)
    cases = "\n".join(f"    {name}) pid={node.pid} ;;" for name, node in cluster.nodes.items())
    (tmp_path / "ssh").write_text(ENTER.format(cases=cases, path=PATH))
    (tmp_path / "ssh").chmod(0o755)
    (lines,) = re.findall(r"(?s)```sh\n(.*?)```", (CHECKOUT / "docs/check.md").read_text())
    clush = f'clush() {{ "{Path(sys.executable).with_name("clush")}" -O ssh_path="{tmp_path}/ssh" "$@"; }}'
    done = subprocess.run(
        ["bash", "-c", f"{clush}\n{RESOLVE}\n{lines.replace('gpu[', 'node[')}"],
        cwd=tmp_path,
        env={"PATH": os.environ["PATH"], "HOME": tmp_path, "PYTHONPATH": CHECKOUT},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.stdout.startswith("error: snapshots/node04: is empty; ")
    assert re.search(r"^node03: /etc/slurm/gres.conf:6: error: .*\[no-such-device\]$", done.stdout, re.M)
    assert re.search(r"^node\[01-03\]: .*\[no-saved-layout\]$", done.stdout, re.M)
    assert re.findall(r"^(\S+): differs: (\w+)", done.stdout, re.M) == [
        ("node03", "layout"),
        ("node02", "Mode"),
    ]
    assert done.stdout.endswith("node03: errors\n1 snapshot: could not check\n")
    assert done.returncode == 3
