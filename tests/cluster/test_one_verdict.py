"""check, gres-conf, layout, setup and reslice agree about a node, and their advice is safe to follow."""

import json
import re

import pytest
from slicing import LAYOUT, assert_every_device_binds, changes, counts, layout
from testnode import Gpu, Hardware, Slice

pytestmark = pytest.mark.parametrize("slurm", ["24.11"])

GRES_CONF, NEW = "/etc/slurm/gres.conf", "/root/new.yaml"
HARDWARE = Hardware([Gpu(slices=[Slice("3g.40gb")] * 2), Gpu()])
FIRST, SECOND, WHOLE = HARDWARE.gres_conf().splitlines()
AS_IT_IS = layout({0: "{3g.40gb: 2}"})
RESLICE = [
    "mig-resolve",
    "reslice",
    NEW,
    "--gres-conf",
    GRES_CONF,
    "--stop-slurmd=true",
    "--start-slurmd=true",
]


def report(node, *words):
    return json.loads(node.run([*words, "--json"]).stdout)


def findings(node):
    found = report(node, "mig-resolve", "check", "--severity=warning", "--ignore=stale-slurmd")["findings"]
    return {finding["rule"]: finding for finding in found}


def verdicts(node):
    """Whether gres.conf fits, by check, gres-conf, layout and reslice."""
    return [
        not findings(node),
        node.run("mig-resolve gres-conf --diff").returncode == 0,
        report(node, "mig-resolve", "layout", "apply", NEW)["gres_conf_matches"],
        f"write {GRES_CONF}" not in report(node, *RESLICE, "--dry-run")["steps"],
    ]


def test_every_command_gives_one_verdict(boot, slurm):
    cluster = boot(slurm, "v2", hardware=HARDWARE, hooks="all", files={NEW: AS_IT_IS})
    assert verdicts(cluster) == [True] * 4
    for lines in ([FIRST, SECOND.replace("/dev/nvidia0,", ""), WHOLE], [FIRST, SECOND]):
        cluster.write(GRES_CONF, "\n".join(lines))
        assert verdicts(cluster) == [False] * 4

    cluster.rewrite(gres_conf=f"{FIRST}\n{WHOLE}\n", gres="gpu:H100_3g.40gb:1,gpu:H100:1")
    assert verdicts(cluster) == [False] * 4
    cluster.settings(IgnoreRules="unlisted-device")
    assert verdicts(cluster) == [True] * 4
    cluster.write(NEW, layout({0: "{3g.40gb: 2}", 1: "{7g.80gb: 1}"}))
    assert report(cluster, *RESLICE, "--dry-run")["gres"] == "gpu:H100_3g.40gb:1,gpu:H100_7g.80gb:1"
    cluster.run([*RESLICE, "--yes"])
    assert re.findall(r"Type=(\S+)", cluster.read(GRES_CONF)) == ["H100_3g.40gb", "H100_7g.80gb"]


def follow(node, finding):
    node.run(re.search(r'"(mig-resolve [^"]*)"', finding["cure"])[1], check=True)


def test_a_node_in_service_gets_only_the_slices_that_slurm_has(boot, slurm):
    cluster = boot(slurm, "v2", hardware=HARDWARE, hooks="all", files={LAYOUT: layout({0: "{1g.10gb: 7}"})})
    assert "the next boot gives it 7 x 1g.10gb" in findings(cluster)["layout-differs"]["cause"]
    cluster.driver.log_calls()
    for options in ("--dry-run", ""):
        done = cluster.run(f"mig-resolve layout apply {options}")
        assert (done.returncode, 'use "mig-resolve reslice"' in done.stderr, changes(cluster)) == (
            1,
            True,
            [],
        )

    follow(cluster, findings(cluster)["layout-differs"])
    assert findings(cluster) == {}

    cluster.driver.destroy(0, HARDWARE.devices[1].gi)
    cluster.write(NEW, layout({0: "{2g.20gb: 3}"}))
    assert cluster.run(f"mig-resolve layout apply {NEW}").returncode == 1
    assert list(findings(cluster)) == ["no-such-device"]
    follow(cluster, findings(cluster)["no-such-device"])
    assert (findings(cluster), counts(cluster.hardware)) == ({}, counts(HARDWARE))
    assert_every_device_binds(cluster)


def test_the_lines_for_a_count_only_node_bind_jobs_to_the_type_of_gres(boot, slurm):
    options = {
        "gres_conf": "Name=gpu Type=half Count=2 Flags=CountOnly\n",
        "gres": "gpu:half:2",
        "start": False,
    }
    cluster = boot(slurm, "v2", hardware=Hardware(HARDWARE.gpus[:1]), **options)
    cluster.write(GRES_CONF, cluster.run("mig-resolve gres-conf", check=True).stdout)
    cluster.start()
    assert set(cluster.srun("--gres=gpu:half:2")[0].devices) == set(cluster.hardware.uuids)


def test_setup_keeps_uuids_and_unknown_keys_where_the_site_has_them(bare_node, slurm):
    """No Slurm that knows UUID= can be installed yet, so a script tells the version."""
    lines = [f"{line} UUID={uuid} Later=1" for line, uuid in zip((FIRST, SECOND, WHOLE), HARDWARE.uuids)]
    files = {
        NEW: layout({0: "{7g.80gb: 1}"}),
        "/etc/slurm/slurm.conf": f"NodeName=node01 Gres={HARDWARE.gres()}\n",
        GRES_CONF: "\n".join(lines),
        "/root/scontrol": "#!/bin/sh\necho slurm 27.05.0\n",
    }
    node = bare_node(slurm, HARDWARE, files=files)
    node.run("chmod +x /root/scontrol && mount --bind /root/scontrol /usr/bin/scontrol", check=True)
    node.run(["mig-resolve", "setup", NEW, "--yes", "--gres-conf", GRES_CONF], check=True)
    new, whole = node.read(GRES_CONF).splitlines()
    assert (new.endswith(f" UUID={node.hardware.uuids[0]}"), whole) == (True, lines[2])
