"""tests/hardware, the suite for a real driver, run on the stand-in."""

import re
import signal

import pytest
from testnode import A30, H200, V100, Ci, Gpu, Hardware, Ids, Nvml, Slice, wait_until
from testnode.product import CHECKOUT

SUITE = ["python", "/srv/checkout/tests/hardware"]
SLICES = [
    Slice("3g.40gb", start=4, cis=[Ci(1), Ci(2)]),
    Slice("2g.20gb", cis=[]),
    Slice("1g.10gb+me", start=3),
]
MIXED = Hardware([Gpu(card=H200), Gpu(slices=SLICES), Gpu(card=V100)], driver="580.178.04")
SMALL = Hardware(
    [Gpu(card=A30, slices=[Slice("2g.12gb"), Slice("1g.6gb", 5)], ids=Ids.BY_ORDER)], "535.104.05"
)
# Read from a real H200 with MIG off, under driver 580.178.04.
H200_PROFILES = """\
0 1g.18gb 19 7 16 16384 0,1,2,3,4,5,6:1
7 1g.18gb+me 20 1 16 16384 0,1,2,3,4,5,6:1
9 1g.35gb 15 4 26 33280 0,2,4,6:2
1 2g.35gb 14 3 32 33280 0,2,4:2
2 3g.71gb 9 2 60 71424 0,4:4
3 4g.71gb 5 1 64 71424 0:4
4 7g.141gb 0 1 132 143360 0:8
"""


@pytest.fixture
def node_with(bare_node):
    return lambda hardware: bare_node("22.05", hardware, product=False, binds={"/srv/checkout": CHECKOUT})


def outcomes(done, outcome):
    return re.findall(rf"^{outcome} +(.*)", done.stdout, re.MULTILINE)


def changes(node):
    return [call.function for call in node.driver.calls if re.search("Create|Destroy|Set", call.function)]


def state(node):
    """The slices less their UUIDs, and the cap files."""
    gis = [(gpu.minor, piece) for gpu in node.hardware.gpus for piece in gpu.slices]
    slices = {
        (minor, gi.gi, gi.profile, gi.start, *((ci.id, ci.compute) for ci in gi.cis)) for minor, gi in gis
    }
    return slices, node.run("stat -c '%n %u %a' /dev/nvidia-caps/*").stdout


def test_by_default_it_changes_nothing_and_shows_the_real_h200s_profiles(node_with):
    node = node_with(MIXED)
    done = node.run(SUITE)
    assert (done.returncode, outcomes(done, "skipped"), changes(node)) == (0, [], []), done.stdout
    assert H200_PROFILES in re.sub(r"(?m)^ +| (?= )", "", done.stdout)


def test_with_a_spare_gpu_every_check_passes_and_the_layout_comes_back(node_with):
    node = node_with(MIXED)
    before = state(node)
    done = node.run([*SUITE, "--spare-gpu", MIXED.gpus[1].uuid])
    assert (done.returncode, outcomes(done, "skipped"), done.stderr) == (0, [], ""), done.stdout
    for note in ("they follow the placement", "UUID is the same", "it blocked the", "error code is 4"):
        assert note in done.stdout
    assert state(node) == before


def test_a_driver_that_breaks_the_contract_is_reported(node_with):
    node = node_with(SMALL)
    before = state(node)
    node.run("sed -i 's/ 4322$/ 4321/' /proc/driver/nvidia-caps/mig-minors", check=True)
    node.driver.fail("nvmlDeviceCreateGpuInstanceWithPlacement", Nvml.INSUFFICIENT_RESOURCES, nth=23)
    done = node.run([*SUITE, "--spare-gpu", SMALL.gpus[0].uuid])
    assert outcomes(done, "FAILED") == [
        "cap minors follow our formula",
        "any free placement can be used beside a busy slice",
    ], done.stdout
    assert "they follow the order of creation" in done.stdout
    assert "4 of 1g.6gb fit, but the driver says 1" in done.stdout
    assert (done.returncode, state(node)) == (1, before)


def test_an_interrupted_run_restores_the_layout(node_with):
    node = node_with(SMALL)
    before = state(node)
    suite = node.spawn([*SUITE, "--spare-gpu", SMALL.gpus[0].uuid])
    wait_until(lambda: list(node.path("/var/lib/nvidia-standin/users").iterdir()), "a busy slice")
    suite.send_signal(signal.SIGTERM)
    suite.communicate()
    assert (suite.returncode, state(node)) == (130, before)


def test_a_gpu_that_is_not_spare_is_refused(node_with):
    node = node_with(MIXED)
    whole, sliced, _ = (gpu.uuid for gpu in MIXED.gpus)
    with node.driver.process_on(MIXED.uuids[1]):
        for uuid, user, reason in (
            (sliced, "root", "GPU 1 is in use"),
            (sliced, "user", "needs root"),
            (whole, "root", "GPU 0 has MIG off"),
            ("1", "root", "no GPU has the UUID"),
        ):
            done = node.run([*SUITE, "--spare-gpu", uuid], user=user)
            assert (done.returncode, done.stdout, reason in done.stderr) == (2, "", True), done.stderr
    assert changes(node) == []
