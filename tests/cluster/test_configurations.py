"""Nodes as sites really set them up."""

import pytest
from testnode import A30, A100_40, REFERENCE, Ci, Gpu, Hardware, Slice, cap_file, wait_until
from testnode import REFERENCE_TABLE as TABLE

ONE_2G = "--gres=gpu:H100_2g.20gb:1"
DETECTING = {"nvml_plugin": True, "gres_conf": "AutoDetect=nvml\n", "gres": REFERENCE.gres(autodetect=True)}


def one_of_each(cluster):
    """Type and UUID of every device, as jobs that hold them all at once are told."""
    jobs = [
        (d.type, cluster.sbatch(f"--gres=gpu:{d.type}:1", script="probe; hold"))
        for d in cluster.hardware.devices
    ]
    tasks = [(kind, job.held()[0]) for kind, job in jobs]
    assert not cluster.confined or all(task.reachable == set(task.devices) for _, task in tasks)
    return sorted((kind, *task.devices) for kind, task in tasks)


def test_a_configless_node(boot, slurm, confinement, hooks):
    cluster = boot(slurm, confinement, hooks=hooks, configless=True)
    assert cluster.srun(ONE_2G)[0].devices == (TABLE[8],)
    assert cluster.run("mig-resolve 7", user="user").stdout == f"{TABLE[7]}\n"
    cluster.write("/etc/slurm/slurm.conf", "NodeName=node01 Gres=gpu:1  # left from before\n")
    assert cluster.run("mig-resolve 7", user="user").stdout == f"{TABLE[7]}\n"


@pytest.mark.parametrize("start", ["slurmd -D -f {}", "env SLURM_CONF={} slurmd -D"])
def test_slurm_conf_in_a_place_of_the_sites_own(boot, start):
    cluster = boot()
    cluster.stop_slurmd()
    cluster.run("mv /etc/slurm /srv/site", check=True)
    slurmd = cluster.node.daemon("moved", start.format("/srv/site/slurm.conf").split())
    wait_until(lambda: "slurmd started" in slurmd.log)
    assert cluster.run("mig-resolve 7").stdout == f"{TABLE[7]}\n"


def test_a_dynamic_node(boot, slurm, confinement, hooks):
    cluster = boot(slurm, confinement, hooks=hooks, dynamic=True)
    assert cluster.srun(ONE_2G)[0].devices == (TABLE[8],)
    assert cluster.run("mig-resolve 7", user="user").stdout == f"{TABLE[7]}\n"


def test_a_dynamic_node_whose_slurmd_is_hidden_needs_the_gres_setting(boot, slurm):
    cluster = boot(slurm, dynamic=True)
    cluster.run("mount -o remount,hidepid=2 /proc", check=True)
    assert "set Gres= in /etc/mig-resolve/mig-resolve.conf" in cluster.srun(ONE_2G, check=False).stdout
    cluster.settings(Gres=REFERENCE.gres())
    assert cluster.srun(ONE_2G)[0].devices == (TABLE[8],)


@pytest.mark.parametrize("driver", ["450.80.02", "570.86.15"])
def test_compute_instances_and_media_profiles_on_old_and_new_drivers(boot, slurm, confinement, driver):
    sliced = Gpu(slices=[Slice("3g.40gb", cis=[Ci(1), Ci(1), Ci(1)]), Slice("1g.10gb+me")])
    hardware = Hardware([sliced, Gpu(card=A30, slices=[Slice("2g.12gb"), Slice("2g.12gb", cis=[])])], driver)
    cluster = boot(slurm, confinement, hardware=hardware)
    assert one_of_each(cluster) == sorted((device.type, device.uuid) for device in hardware.devices)


def test_a_gi_cap_alone_is_refused_only_where_it_has_several_cis(boot, slurm, confinement):
    hardware = Hardware([Gpu(slices=[Slice("3g.40gb", 1, cis=[Ci(1), Ci(2)]), Slice("3g.40gb", 2)])])
    lines = f"Name=gpu Type=split File={cap_file(0, 1)}\nName=gpu Type=plain File={cap_file(0, 2)}\n"
    cluster = boot(slurm, confinement, hardware=hardware, gres_conf=lines, gres="gpu:split:1,gpu:plain:1")
    assert cluster.srun("--gres=gpu:plain:1")[0].devices == (hardware.uuids[2],)
    assert (
        "could mean its compute instances 0 and 1" in cluster.srun("--gres=gpu:split:1", check=False).stdout
    )


def test_a_nested_include_is_found_where_this_slurm_looks(boot, slurm):
    lines = REFERENCE.gres_conf().splitlines(keepends=True)
    files = {
        "/etc/slurm/more/outer.conf": "Include inner.conf\n",
        "/etc/slurm/more/inner.conf": "".join(lines),
        "/etc/slurm/inner.conf": "".join(reversed(lines)),
    }
    (task,) = boot(slurm, "v2", gres_conf="Include more/outer.conf\n", files=files).srun(
        ONE_2G, command="probe; mig-resolve explain 8"
    )
    assert task.devices == (TABLE[8 if slurm == "22.05" else 10],)


# Beside AutoDetect


def test_autodetect_without_its_plugin_is_plain_gres_conf(boot, confinement):
    # Debian's later builds do not start like this: they know NVML, and only ship the plugin apart.
    cluster = boot("22.05", confinement, gres_conf="AutoDetect=nvml\n" + REFERENCE.gres_conf())
    assert cluster.srun(ONE_2G)[0].devices == (TABLE[8],)


def test_slurms_own_uuids_stay(shared, slurm, confinement, hooks):
    alone = shared(slurm, confinement, hooks=None, **DETECTING)
    beside = shared(slurm, confinement, hooks=hooks, **DETECTING)
    for request in ("--gres=gpu:2g:1", "--gres=gpu:1g:8", "--gres=gpu:14"):
        (theirs,), (ours,) = alone.srun(request), beside.srun(request)
        assert set() < set(ours.devices) == set(theirs.devices) <= set(TABLE)


@pytest.mark.parametrize("confinement", ["v1", "v2"])
def test_bound_tasks_no_longer_get_each_others_uuids(shared, slurm, confinement, hooks):
    request = ["-n2", "--gres=gpu:3g:2", "--gpu-bind=single:1"]
    theirs = shared(slurm, confinement, hooks=None, **DETECTING).srun(*request)
    assert all(task.reachable == set(task.devices) for task in theirs) == (slurm != "22.05")
    ours = shared(slurm, confinement, hooks=hooks, **DETECTING).srun(*request)
    assert [set(task.devices) for task in ours] == [task.reachable for task in ours]
    assert {uuid for task in ours for uuid in task.devices} == set(TABLE[11:13])


@pytest.mark.not_on("22.05", reason="allow-task-sharing came with Slurm 23.11")
def test_under_autodetect_tasks_that_share_a_cgroup_keep_their_own_uuid(shared, slurm, confinement):
    cluster = shared(slurm, confinement, hooks="task", **DETECTING)
    tasks = cluster.srun("-n2", "--gpus-per-task=3g:1", "--gres-flags=allow-task-sharing")
    assert sorted(task.devices for task in tasks) == [(TABLE[11],), (TABLE[12],)]


@pytest.mark.parametrize("confinement", ["none", "v2"])
def test_under_autodetect_a_whole_gpu_gets_its_uuid_beside_slices_and_a_display_card(
    boot, slurm, confinement
):
    """The minors run against the PCI order, and Gres= leaves the display card out."""
    hardware = Hardware([Gpu(2, [Slice("2g.12gb")] * 2, A30), Gpu(1, card=A100_40), Gpu(0), Gpu(3)])
    options = {
        **DETECTING,
        "hardware": hardware,
        "gres": "gpu:2g:2,gpu:h100:2",
        "hooks": "all",
    }
    cluster = boot(slurm, confinement, **options)
    cluster.settings(AlsoExport="NVIDIA_VISIBLE_DEVICES")
    tasks = [cluster.hold("--gres=gpu:h100:1").held()[0] for _ in range(2)]
    assert sorted(task.devices for task in tasks) == sorted((uuid,) for uuid in hardware.uuids[3:])
    for task in tasks:
        assert task.env["NVIDIA_VISIBLE_DEVICES"] == task.devices[0]
        assert task.devices[0] in task.reachable


@pytest.mark.parametrize("sliced", [(0,), (1, 3)])
def test_under_autodetect_a_whole_gpus_number_leads_to_the_gpu_that_a_cgroup_would_allow(boot, slurm, sliced):
    minors = (3, 1, 0, 2)
    gpus = [
        Gpu(m, [Slice("2g.12gb")] * len(sliced), A30) if place in sliced else Gpu(m)
        for place, m in enumerate(minors)
    ]
    hardware, whole = Hardware(gpus), 4 - len(sliced)
    options = {
        **DETECTING,
        "hardware": hardware,
        "gres": f"gpu:2g:{len(hardware.uuids) - whole},gpu:h100:{whole}",
    }

    def tasks(cluster):
        return [cluster.hold("--gres=gpu:h100:1").held()[0] for _ in range(whole)]

    by_kernel = [task.reachable for task in tasks(boot(slurm, "v2", hooks=None, **options))]
    assert [set(task.devices) for task in tasks(boot(slurm, "none", hooks="all", **options))] == by_kernel


@pytest.mark.not_on("22.05", reason="AutoDetect=nvidia came with Slurm 24.11")
def test_a_plugin_that_finds_no_slices_needs_a_cgroup(boot, slurm, confinement):
    cluster = boot(slurm, confinement, gres_conf="AutoDetect=nvidia\n" + REFERENCE.gres_conf(), start=False)
    cluster.run("mount -t tmpfs bus /sys/bus", check=True)
    for gpu in REFERENCE.gpus:
        cluster.write(f"/sys/bus/pci/drivers/nvidia/{gpu.bus_id}/local_cpulist", "0-55\n")
    cluster.start()
    tasks = cluster.srun(ONE_2G, check=False)
    if cluster.confined:
        assert set(tasks[0].devices) == tasks[0].reachable != set()
    else:
        assert "nvidia, which sorts them but finds no slices; " in tasks.stdout
