"""Nothing that was not asked for is lost, on generated nodes. LAYOUT_CASES=300 tries more of them."""

import json
import os
import re
from collections import Counter

from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from slicing import LAYOUT, layout, shape
from testnode import Gpu, Hardware, Ids, Slice

NEW, GRES_CONF = "/root/new.yaml", "/etc/slurm/gres.conf"
SIZE = 4
# None is a whole GPU.
SLICES = [
    None,
    ["7g.80gb"],
    ["3g.40gb", "3g.40gb"],
    ["4g.40gb", "2g.20gb", "1g.10gb"],
    ["2g.20gb", "1g.10gb+me"],
    ["1g.20gb", "1g.10gb", "1g.10gb"],
]
FAULTS = ["*", "nvmlDeviceSetMigMode", "nvmlDeviceCreateGpuInstanceWithPlacement"]

cases = settings(max_examples=int(os.environ.get("LAYOUT_CASES", 4)), phases=[Phase.generate])
positions = st.integers(0, SIZE - 1)


def for_each_gpu(strategy):
    return st.lists(strategy, min_size=SIZE, max_size=SIZE)


nodes = st.tuples(
    st.permutations(range(SIZE)),
    for_each_gpu(st.sampled_from(SLICES)),
    for_each_gpu(st.sampled_from([Ids.BY_PLACEMENT, Ids.MIRRORED])),
)


def hardware_of(minors, slices, ids):
    return Hardware(
        [Gpu(m, [Slice(name) for name in s or ()], ids=i) for m, s, i in zip(minors, slices, ids)]
    )


def as_yaml(slices):
    return slices and json.dumps(slices)


def profiles(gpu):
    return sorted(piece.profile for piece in gpu.slices) if gpu.mig else None


def gres_lines(hardware, prefix, one_cap):
    """By minor, with a comment each. The whole GPUs share one line, under None."""
    lines = {}
    for device in filter(lambda device: device.profile, hardware.devices):
        files = f"File={device.files[-1]}" if one_cap else f"MultipleFiles={','.join(device.files)}"
        lines.setdefault(device.minor, []).append(f"{prefix}Name=gpu Type={device.type} {files}  # as tested")
    if whole := [device.files[0] for device in hardware.devices if not device.profile]:
        lines[None] = [f"{prefix}Name=gpu Type=H100 File={','.join(whole)}"]
    return lines


def listed_devices(gres_conf):
    """(Type in lower case, last file) of each device."""
    found = Counter()
    for kind, key, paths in re.findall(r"(?m)^[^#\n]*Type=(\S+) (File|MultipleFiles)=(\S+)", gres_conf):
        found.update((kind.lower(), path) for path in paths.split(",")[0 if key == "File" else -1 :])
    return found


def test_reslice_changes_only_the_named_gpus_entries(boot):
    cluster = boot("24.11", hardware=Hardware([Gpu()] * SIZE))
    cluster.stop_slurmd()
    cluster.run("scontrol update NodeName=node01 State=DRAIN Reason=test", check=True)

    @cases
    @given(
        start=nodes,
        saved=for_each_gpu(st.sampled_from(SLICES)),
        spelling=st.sampled_from(["number", "bus id", "grouped", "all"]),
        new=st.dictionaries(positions, st.sampled_from(SLICES), min_size=1, max_size=SIZE - 1),
        prefix=st.sampled_from(["", "NodeName=node01 "]),
        one_cap=st.booleans(),
    )
    def one_case(start, saved, spelling, new, prefix, one_cap):
        before = hardware_of(*start)
        cluster.driver.replace(before)
        cluster.driver.make_caps()
        lines = gres_lines(before, prefix, one_cap)
        other_lines = ["# Ask Operations first", f"{prefix}Name=nic Count=2"]
        gres_conf = "".join(f"{line}\n" for group in [other_lines, *lines.values()] for line in group)
        cluster.rewrite(gres=before.gres(), gres_conf=gres_conf)
        cluster.write(LAYOUT, f"# Ours\n{saved_text(before, saved, spelling)}# The end\n")
        cluster.write(NEW, layout({position: as_yaml(slices) for position, slices in new.items()}))

        # It stops at the new Gres= or at slurmd's start, and both come after the files.
        options = f"--gres-conf {GRES_CONF} --stop-slurmd false --start-slurmd false"
        done = cluster.run(f"mig-resolve reslice {NEW} --yes --json {options}")
        assert re.search('still has the old Gres=|"false" failed', json.loads(done.stdout)["next"]), done

        after, written = cluster.hardware, cluster.read(GRES_CONF)
        for position, gpu in enumerate(before.gpus):
            if position in new:
                assert profiles(after.gpus[position]) == (new[position] and sorted(new[position]))
            else:
                assert after.gpus[position] == gpu
                other_lines += lines.get(gpu.minor, [])
        assert [line for line in other_lines if line not in written.splitlines()] == []
        assert listed_devices(written) == Counter((d.type.lower(), d.files[-1]) for d in after.devices)

        assert re.fullmatch(r"(?s)# Ours\n.*# The end\n", cluster.read(LAYOUT))
        cluster.driver.reboot(keep_mode=False)
        cluster.run("mig-resolve layout apply", check=True)
        for position, gpu in enumerate(cluster.hardware.gpus):
            if position in new:
                assert shape(cluster.hardware)[position] == shape(after)[position]
            else:
                assert profiles(gpu) == (saved[position] and sorted(saved[position]))

    one_case()


def saved_text(hardware, saved, spelling):
    groups = {}
    for position, slices in enumerate(saved):
        name = hardware.gpus[position].bus_id if spelling == "bus id" else str(position)
        groups.setdefault(as_yaml(slices), []).append(name)
    if spelling == "all":
        groups[as_yaml(saved[0])] = ["all"]
    if spelling in ("all", "grouped"):
        return layout({",".join(names): slices for slices, names in groups.items()})
    return layout({name: slices for slices, names in groups.items() for name in names})


def test_when_one_gpu_fails_those_without_slices_keep_their_new_ones(bare_node):
    node = bare_node("22.05", Hardware([Gpu()] * SIZE))

    @cases
    @given(
        start=nodes,
        after_a_boot=st.booleans(),
        new=for_each_gpu(st.sampled_from(SLICES[1:])),
        bad=positions,
        function=st.sampled_from(FAULTS),
    )
    def one_case(start, after_a_boot, new, bad, function):
        node.driver.heal()
        # The bad card starts with MIG off, so that each of the faults meets a call.
        minors, slices, ids = start
        slices = [None if after_a_boot or position == bad else old for position, old in enumerate(slices)]
        before = hardware_of(minors, slices, ids)
        node.driver.replace(before)
        node.write(LAYOUT, layout({gpu.bus_id: as_yaml(slices) for gpu, slices in zip(before.gpus, new)}))
        node.driver.fail(function, gpu=before.gpus[bad].minor)
        done = node.run("mig-resolve layout apply")
        assert (done.returncode, "Unknown Error" in done.stderr) == (1, True), done
        for position, (old, now) in enumerate(zip(before.gpus, node.hardware.gpus)):
            if old.slices or position == bad:
                assert shape(node.hardware)[position] == shape(before)[position], done
            else:
                assert profiles(now) == sorted(new[position]), done
                devices = [device for device in node.hardware.devices if device.minor == now.minor]
                assert all(node.path(file).is_char_device() for device in devices for file in device.files)

    one_case()
