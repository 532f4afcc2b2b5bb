"""Our reading of Slurm's files, held against real Slurm on generated input.

ORDER_CASES=300 pytest tests/cluster/test_against_slurm.py -k order --timeout=0
"""

import json
import os
from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from testnode import Ci, Cluster, Gpu, Hardware, Slice, wait_until
from testnode.config import RESOURCES

from slurm_mig_prolog.slurm import hostlist

LAYOUTS = [
    [],
    [Slice("7g.80gb")],
    [Slice("3g.40gb"), Slice("2g.20gb"), Slice("1g.10gb+me")],
    [Slice("3g.40gb", cis=[Ci(1), Ci(2)]), Slice("1g.10gb")],
    [Slice("1g.10gb")] * 4,
]
TYPES = ["a100", "a100_1g.10gb", "1g.5gb", "Big"]
OURS = ["node01", "node[01-03]", "login,node0[1,7]", "node[00-01],gpu[1-2]x[1-2]"]
NOT_OURS = ["node1", "node[1-9]", "node010", "NODE01", "node[02-11]"]
REPORT = """
for file in /dev/nvidia[0-9]* /dev/nvidia-caps/nvidia-cap??* /dev/nvidia-caps/nvidia-cap[3-9]; do
    [ ! -c $file ] || [ $file = /dev/nvidia-caps/nvidia-cap4323 ] || [ -r $file ] || echo $file
done > .$SLURM_JOB_GPUS
mv .$SLURM_JOB_GPUS denied-$SLURM_JOB_GPUS
exec sleep 100
"""


@st.composite
def typed_line(draw, pairs):
    """One logical line, in any of the ways that Slurm lets an admin type it."""
    line = ""
    for key, value in pairs:
        key = draw(st.sampled_from([key, key, key.lower(), key.upper()]))
        value = draw(st.sampled_from([value, value, f'"{value}"']))
        line += key + draw(st.sampled_from(["=", "=", " = "])) + value
        line += draw(st.sampled_from([" ", " ", "\t", " \\\n  ", " \\ # weiter\n"]))
    return line.rstrip("\n").removesuffix(" # weiter").rstrip(" \n").removesuffix("\\") + draw(
        st.sampled_from(["\n", "\n", "\r\n", " # größe ≤ 10 GB\n", "\n\n# Name=gpu File=/dev/nvidia9\n"])
    )


@st.composite
def files_of(draw, device, siblings):
    """Every way to name a slice. The GI cap alone will do only where the GI has one CI."""
    parent, gi, ci = device.files
    number = lambda path: path.rpartition("cap")[2]  # noqa: E731
    both = f"/dev/nvidia-caps/nvidia-cap[{number(gi)},{number(ci)}]"
    lists = [f"{parent},{gi},{ci}", f"{ci},{gi},{parent}", f"{parent},{both}", both, f"{parent},{ci}"]
    ways = [("MultipleFiles", files) for files in lists] + [("File", ci)]
    return draw(
        st.sampled_from(ways + ([] if siblings else [("File", gi), ("MultipleFiles", f"{parent},{gi}")]))
    )


@st.composite
def nodes(draw):
    layouts = [
        draw(st.sampled_from(LAYOUTS[1:])),
        *draw(st.lists(st.sampled_from([[], *LAYOUTS]), max_size=3)),
    ]
    minors = draw(st.permutations(range(5)))
    hardware = Hardware([Gpu(minor, layout) for minor, layout in zip(minors, draw(st.permutations(layouts)))])
    sharing = Counter((device.minor, device.gi) for device in hardware.devices)
    records = [
        (draw(files_of(device, sharing[device.minor, device.gi] > 1)), 1)
        for device in hardware.devices
        if device.profile
    ]
    whole = [str(device.minor) for device in hardware.devices if not device.profile]
    if whole and draw(st.booleans()):
        records.append((("File", f"/dev/nvidia[{','.join(whole)}]"), len(whole)))
    else:
        records += [(("File", f"/dev/nvidia{minor}"), 1) for minor in whole]

    style = draw(st.sampled_from(["typed", "typed", "typed", "untyped in slurm.conf", "untyped"]))
    available, lines = Counter(), []
    for files, count in draw(st.permutations(records)):
        kind = draw(st.sampled_from(TYPES))
        available[kind if style == "typed" else ""] += count
        rest = draw(st.permutations([files] if style == "untyped" else [files, ("Type", kind)]))
        host = draw(st.sampled_from([None, None, *OURS]))
        lines.append(draw(typed_line([*([("NodeName", host)] if host else []), ("Name", "gpu"), *rest])))
        if draw(st.integers(0, 3)) == 3:
            lines.append(
                f"NodeName={draw(st.sampled_from(NOT_OURS))} Name=gpu Type={kind} File=/dev/nvidia7\n"
            )
    first, last = sorted(draw(st.integers(0, len(lines))) for _ in range(2))
    include = draw(st.sampled_from(["Include part.conf\n", "include /etc/slurm/part.conf # more\n"]))

    entries, total = [], 0
    for kind, count in available.items():
        count -= draw(st.sampled_from([0, 0, 1])) if count > 1 else 0  # surplus lines
        split = draw(st.integers(0, count - 1))  # repeated entries
        entries += [":".join(filter(None, ("gpu", kind, str(n)))) for n in (split, count - split) if n]
        total += count
    gres = ("Gres", ",".join(draw(st.permutations(entries))))
    if draw(st.booleans()):
        node_lines = draw(typed_line([("NodeName", "DEFAULT"), gres])) + f"NodeName=node01 {RESOURCES}"
    else:
        node_lines = f"NodeName=DEFAULT Gres=gpu:9 {RESOURCES}\n" + draw(
            typed_line([("NodeName", "node01"), gres])
        )
    return total, {
        "hardware": hardware,
        "gres_conf": "".join([*lines[:first], include, *lines[last:]]),
        "files": {"/etc/slurm/part.conf": "".join(lines[first:last])},
        "node_lines": node_lines,
    }


@pytest.mark.usefixtures("needs_node")
def test_the_index_order_is_the_one_that_the_kernel_enforces(slurm):
    @settings(
        max_examples=int(os.environ.get("ORDER_CASES", 8)),
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(nodes())
    def compare(node):
        total, options = node
        with Cluster(slurm, "v2", hooks=None, **options) as cluster:
            rows = json.loads(cluster.run("mig-resolve list --json", check=True).stdout)["devices"]
            cluster.sbatch(f"--array=1-{total}", "--gres=gpu:1", script=REPORT)
            wait_until(lambda: len(list(cluster.path("/home/user").glob("denied-*"))) == total)
            denied = [set(cluster.read(f"/home/user/denied-{index}").split()) for index in range(total)]
        listed = {path for row in rows for path in row["files"]}
        assert [listed - set(row["files"]) for row in rows] == denied
        devices = {device.uuid: set(device.files) for device in options["hardware"].devices}
        assert all(devices[row["uuid"]] >= set(row["files"]) for row in rows)

    compare()


@st.composite
def host_ranges(draw):
    def span():
        first = draw(st.sampled_from([0, 1, 7, 8, 98, 120]))
        width = draw(st.integers(1, 3))
        return f"{first:0{width}}" + draw(
            st.sampled_from(["", *(f"-{first + n:0{width}}" for n in (0, 1, 3))])
        )

    def name():
        prefixes = draw(st.lists(st.sampled_from(["n", "gpu-", "r0", "a1b"]), min_size=1, max_size=2))
        if draw(st.integers(0, 3)) == 0:
            return prefixes[0] + draw(st.sampled_from(["x", "7", "007"]))
        return "".join(
            f"{prefix}[{','.join(span() for _ in range(draw(st.integers(1, 3))))}]" for prefix in prefixes
        )

    return ",".join(name() for _ in range(draw(st.integers(1, 3))))


def test_host_ranges_expand_as_scontrol_expands_them(shared, slurm):
    cluster = shared(slurm)

    @settings(max_examples=100)
    @given(host_ranges())
    def compare(expression):
        names = cluster.run(["scontrol", "show", "hostnames", expression], check=True).stdout.split()
        assert hostlist.expand(expression) == names
        for name in {*names, "n1", "n01", "r01", "gpu-099"}:
            assert hostlist.position(expression, name) == (names.index(name) if name in names else None)

    compare()
