"""Writing layouts, and comparing hardware whose UUIDs have changed."""

from collections import Counter

LAYOUT = "/etc/mig-resolve/layout.yaml"
CHANGES = ("Create", "Destroy", "SetMigMode")


def layout(by_number=None, **by_name):
    """Each GPU's slices as YAML text, or None for MIG off."""
    entries = {**(by_number or {}), **by_name}
    return "version: 1\ngpus:\n" + "".join(
        f"  - gpu: {gpu}\n    {f'slices: {slices}' if slices else 'mig: false'}\n"
        for gpu, slices in entries.items()
    )


def changes(node):
    """The driver's calls that changed a GPU."""
    return [call.function for call in node.driver.calls if any(word in call.function for word in CHANGES)]


def on_terminal(node, command, columns=80):
    env = {"COLUMNS": str(columns), "NO_COLOR": "1"}
    return node.run(["script", "-qec", command, "/dev/null"], env=env, check=True).stdout


def shape(hardware):
    return [
        (gpu.mig, [(s.profile, s.gi, s.start, [(ci.id, ci.compute) for ci in s.cis]) for s in gpu.slices])
        for gpu in hardware.gpus
    ]


def counts(hardware):
    return Counter(device.profile for device in hardware.devices)


def assert_every_device_binds(cluster):
    """One job for each device, all at once."""
    devices = cluster.hardware.devices
    jobs = [cluster.sbatch(f"--gres=gpu:{device.type}:1", script="probe; hold") for device in devices]
    tasks = [task for job in jobs for task in job.held()]
    assert sorted((device.type, task.devices) for device, task in zip(devices, tasks)) == sorted(
        (device.type, (device.uuid,)) for device in devices
    )
    if cluster.confined:
        assert all(task.reachable == set(task.devices) for task in tasks)
