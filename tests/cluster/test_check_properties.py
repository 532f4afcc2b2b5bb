"""check agrees with real Slurm, and its corrected lines cure, on generated sites. --sites=300 tries more."""

import contextlib
import json
import os
import re
import stat
from enum import Enum, auto

from sites import Site, for_jobs, numbered_site
from testnode import BootError, Gpu, Hardware, Slice, cap_file, wait_until

MAX_ROUNDS = 4


class BootResult(Enum):
    REFUSED = auto()
    BROKEN = auto()  # a GPU of Slurm's is refused, unusable or the same as another
    INCOMPLETE = auto()  # those work, but Slurm lacks some device
    WORKS = auto()


def pytest_generate_tests(metafunc):
    if "number" in metafunc.fixturenames:
        metafunc.parametrize("number", range(metafunc.config.getoption("sites")))


def set_up(boot, slurm, site):
    """Without daemons. The listed device files exist, as old ones do: slurmd waits 20 s for a missing one."""
    cluster = boot(slurm, site.confinement, start=False, **site.options)
    caps = {
        int(cap)
        for caps in re.findall(r"nvidia-cap\[?([\d,]+)", site.gres_conf)
        for cap in re.findall(r"\d+", caps)
    }
    files = {f"/dev/nvidia-caps/nvidia-cap{cap}": (cluster.hardware.caps_major, cap) for cap in caps}
    files |= {f"/dev/nvidia{minor}": (195, int(minor)) for minor in re.findall(r"nvidia(\d)", site.gres_conf)}
    for node in cluster.nodes.values():
        for path, number in files.items():
            if not node.path(path).exists():
                os.mknod(node.path(path), stat.S_IFCHR, os.makedev(*number))
                node.path(path).chmod(0o444)
    return cluster


def findings_of(cluster):
    done = cluster.run(["mig-resolve", "check", "--json", "--severity=warning", "--ignore=no-isolation"])
    return json.loads(done.stdout)["findings"]


def errors_in(findings):
    return [finding for finding in findings if finding["severity"] == "error"]


def outcomes(cluster, site, nodes):
    """Start Slurm, and run a task on each GPU of these nodes."""
    with contextlib.suppress(BootError):
        cluster.start()
    return {node: _outcome(cluster, site, node) for node in nodes}


def _outcome(cluster, site, node):
    def has_died():
        return "fatal:" in cluster.log("slurmctld") or re.search(
            r"fatal:|error: slurmd init", cluster.log(node=node)
        )

    wait_until(lambda: has_died() or cluster.node_field("SlurmdStartTime", node) != "None")
    if has_died() or "INVALID_REG" in cluster.node_field("State", node):
        return BootResult.REFUSED
    gres = re.sub(r"\(.*?\)", "", cluster.node_field("Gres", node)).split(",")
    count = sum(int(entry.rpartition(":")[2]) for entry in gres if entry.startswith("gpu:"))
    granted = _granted(cluster, site, node, count) if count else []
    if None in granted or len(set(granted)) < count:
        return BootResult.BROKEN
    wanted = {device.uuid for device in for_jobs(cluster.nodes[node].hardware)}
    return BootResult.WORKS if wanted.issubset(granted) else BootResult.INCOMPLETE


def _granted(cluster, site, node, count):
    """The UUID of each GPU that tasks get, or None for one that its task cannot use."""
    hardware = cluster.nodes[node].hardware
    # Under AutoDetect, 22.05 itself gives every task of a step the same UUID.
    each_its_own = [f"-n{count}", f"--gpu-bind=map_gpu:{','.join(map(str, range(count)))}"] * (
        not site.autodetect
    )
    tasks = cluster.srun(f"-w{node}", f"--gres=gpu:{count}", "--immediate=20", *each_its_own, check=False)
    granted = []
    for task in tasks:
        # CUDA numbers the GPUs that it can open, in PCI order.
        usable = {device.minor for device in hardware.devices if device.uuid in task.reachable}
        numbered = {
            str(place): gpu.uuid for place, gpu in enumerate(g for g in hardware.gpus if g.minor in usable)
        }
        # Without the variable, as under Flags=no_gpu_env, it uses all of them. That will do for whole GPUs.
        names = task.devices if task.devices or any(gpu.mig for gpu in hardware.gpus) else numbered
        uuids = [numbered.get(name, name) for name in names]
        granted += [uuid if uuid in task.reachable else None for uuid in uuids]
    return granted


def apply_corrected_lines(cluster, findings):
    """As docs/check.md says. Of several findings about one line, only the first. Returns those applied."""
    by_place = {(f["path"], f["line"] or f["fix"]): f for f in reversed(findings) if f["fix"]}
    wrapped = {place: f for place, f in by_place.items() if f["rule"] == "wrapped-line"}
    applied = list((wrapped or by_place).values())
    for finding in sorted(applied, key=lambda finding: -(finding["line"] or 0)):
        lines, number, fix = cluster.read(finding["path"]).split("\n"), finding["line"], finding["fix"]
        if not number:
            lines.insert(-1, fix)
        elif not finding["path"].endswith("gres.conf"):
            key, line = fix.partition("=")[0], lines[number - 1]
            lines[number - 1] = re.sub(rf"\b{key}=\S*", fix, line) if f"{key}=" in line else f"{line} {fix}"
        else:
            joined_to = re.search(r"join it to line (\d+)", finding["cure"])
            lines[int(joined_to[1]) - 1 if joined_to else number - 1 : number] = [fix]
        cluster.write(finding["path"], "\n".join(lines))
    return applied


def test_check_agrees_with_slurm_and_its_lines_fix_the_node(boot, slurm, number, record_property):
    """One test for both properties, because the second needs all that the first has found out."""
    site = numbered_site(slurm, number)
    print(site.damage, site.gres, site.confinement, site.gres_conf, sep="\n")
    damaged = set_up(boot, slurm, site)
    findings = findings_of(damaged)
    print(*findings, sep="\n")
    has_lines = any(finding["fix"] for finding in findings)
    before = outcomes(damaged, site, damaged.nodes if has_lines else ["node01"])
    record_property("outcome", before["node01"].name)

    assert site.damage or (before["node01"], findings) == (BootResult.WORKS, [])
    if before["node01"] is BootResult.INCOMPLETE:
        assert findings
    else:
        assert bool(errors_in(findings)) == (before["node01"] is not BootResult.WORKS), before
    if not has_lines:
        return

    cured = set_up(boot, slurm, site)
    left = findings
    for _ in range(MAX_ROUNDS):
        if applied := apply_corrected_lines(cured, left):
            left = findings_of(cured)
            assert [finding for finding in applied if finding in left] == []
    print("afterwards:", cured.read("/etc/slurm/gres.conf"), *left, sep="\n")
    assert not any(finding["fix"] for finding in left)
    after = outcomes(cured, site, cured.nodes)
    record_property("cured", after["node01"].name)

    assert all(
        after[node].value >= before[node].value for node in before if before[node] is not BootResult.BROKEN
    )
    if len(site.damage) == 1 and all(finding["fix"] for finding in findings):
        assert (after["node01"], errors_in(left)) == (BootResult.WORKS, [])
    assert errors_in(left) or after["node01"].value >= BootResult.INCOMPLETE.value


def test_a_stale_cap_on_a_shared_line_is_fixed_and_the_other_node_still_works(boot):
    hardware = tuple(
        Hardware([Gpu(slices=[Slice("2g.20gb", gi=3), Slice("2g.20gb", gi=gi)])], seed=f"{gi}")
        for gi in (5, 4)
    )
    lines = tuple(f"NodeName=node[01-02] Name=gpu Type=2g File={cap_file(0, gi)}" for gi in (3, 4))
    site = Site(hardware, lines, ("gpu:2g:2",) * 2)
    cluster = set_up(boot, "24.11", site)
    apply_corrected_lines(cluster, findings_of(cluster))
    assert outcomes(cluster, site, cluster.nodes) == {"node01": BootResult.WORKS, "node02": BootResult.WORKS}
