"""contrib/ondemand, rendered by Ruby's ERB and YAML as OnDemand does it, against real sinfo and sbatch."""

import json
import re
import textwrap

import pytest
import yaml
from testnode import REFERENCE_TABLE as TABLE
from testnode.site import CHECKOUT, CONTRIB, NEWER_1G

pytestmark = pytest.mark.any_slurm

APP = "/home/user/jupyter_mig"
RENDER = (CHECKOUT / "tests/testnode/ondemand.rb").read_text()
# What OnDemand's "basic" template offers an app's scripts, and the order in which it runs them.
SESSION = f"""\
#!/bin/bash
find_port() {{ echo 4321; }}
create_passwd() {{ echo secret; }}
wait_until_port_used() {{ wait; }}
clean_up() {{ exit "$1"; }}
export host=$(hostname) port
cd {APP}/template
source before.sh
./script.sh &
source after.sh
"""
one_slurm = pytest.mark.parametrize("slurm", ["22.05"])


@pytest.fixture
def portal(site):
    site.run(f"rm -rf .cache {APP}; cp -r {CONTRIB}/ondemand/jupyter_mig {APP}", user="user", check=True)
    site.write("/tmp/ondemand.rb", RENDER)
    return site


def render(portal, name, **values):
    argv = ["ruby", "/tmp/ondemand.rb", f"{APP}/{name}", *([json.dumps(values)] if values else [])]
    done = portal.run(argv, user="user")
    return done.stderr if done.returncode else json.loads(done.stdout)


def field(portal):
    return render(portal, "form.yml.erb")["attributes"]["mig_slice"]


def labels(portal):
    return [label for label, _ in field(portal)["options"]]


def configure(portal, **constants):
    text = portal.read(f"{APP}/mig_slices.rb")
    for name, value in constants.items():
        text = re.sub(rf"(?m)^  {name} = .*", f"  {name} = {value}", text)
    portal.write(f"{APP}/mig_slices.rb", text)


def test_the_form_offers_the_clusters_sizes_with_memory_and_free_counts(portal):
    portal.hold("--gres=gpu:H100_1g.10gb:3")
    portal.hold("-wnode02", "--gres=gpu:H100_3g.40gb:1")
    assert field(portal)["options"] == [
        ["H100_1g.10gb (10 GB, 5 of 8 free)", "H100_1g.10gb"],
        ["H100_1g.20gb (20 GB, 2 of 2 free)", "H100_1g.20gb"],
        ["H100_2g.20gb (20 GB, 3 of 3 free)", "H100_2g.20gb"],
        ["H100_3g.40gb (40 GB, 2 of 3 free)", "H100_3g.40gb"],
        ["H100_7g.80gb (80 GB, 1 of 1 free)", "H100_7g.80gb"],
        ["No GPU", "none"],
    ]


@one_slurm
def test_a_drained_node_has_nothing_free(portal):
    configure(portal, PARTITIONS="%w[new]", OFFER="//")
    portal.run("scontrol update node=node02 state=drain reason=test", check=True)
    offered = labels(portal)
    portal.run("scontrol update node=node02 state=resume", check=True)
    assert offered == [
        "H100_1g.20gb (20 GB, 0 of 2 free)",
        "H100_3g.40gb (40 GB, 0 of 1 free)",
        "H100 (0 of 1 free)",
        "No GPU",
    ]


@one_slurm
def test_other_spellings_and_states_are_counted(portal):
    lines = """\
        a@gpu*@up@mixed@gpu:a100_1g_5gb:7(S:0-1),shard:a100_1g_5gb:14@gpu:a100_1g_5gb:2(IDX:0,3),shard:0@
        b@gpu*@up@idle+cloud+powered_down@gpu:1g.10gb+me:1,gpu:2@gpu:0@
        c@gpu*@up@allocated@gpu:a100_1g_5gb:7@gpu:a100_1g_5gb:1(IDX:0)@
        d@gpu*@up@idle+not_responding@gpu:a100_1g_5gb:7@(null)@
        e@closed@down@idle@gpu:7g.80gb:1@gpu:0@
        f@cpu@up@idle@(null)@(null)@
        a banner from ssh \udcff
    """
    portal.write("/tmp/sinfo.txt", textwrap.dedent(lines))
    configure(portal, SINFO='["sh", "-c", "cat /tmp/sinfo.txt"]')
    assert labels(portal) == ["a100_1g_5gb (5 GB, 5 of 21 free)", "1g.10gb+me (10 GB, 1 of 1 free)", "No GPU"]


@one_slurm
def test_the_form_opens_while_slurm_hangs_or_is_gone(portal):
    configure(portal, PARTITIONS="%w[new]")
    assert "did not answer" not in field(portal)["help"]
    configure(portal, WAIT_SECONDS=0.3)
    portal.run("kill -STOP $(cat /run/slurmctld.pid)", check=True)
    try:
        hung = field(portal)
    finally:
        portal.run("kill -CONT $(cat /run/slurmctld.pid)", check=True)
    assert [label for label, _ in hung["options"]] == [
        "H100_1g.20gb (20 GB)",
        "H100_3g.40gb (40 GB)",
        "No GPU",
    ]
    assert "did not answer" in hung["help"]
    assert portal.run("pgrep -x sinfo").stdout == ""

    configure(portal, SINFO="%w[/usr/bin/env SLURM_CONF=/dev/null sinfo]")
    assert field(portal) == hung
    portal.remove("/home/user/.cache")
    configure(portal, SINFO="%w[/nowhere/sinfo]")
    assert labels(portal) == ["No GPU"]


@pytest.mark.parametrize(
    ("choice", "devices"), [("H100_1g.20gb", NEWER_1G[:1]), ("none", ())], ids=["slice", "no-gpu"]
)
def test_a_session_runs_jupyter_on_the_chosen_slice(portal, choice, devices):
    portal.write("/home/user/.bash_profile", "PATH=/tmp/jupyter:$PATH\n")
    portal.write("/tmp/jupyter/jupyter", '#!/bin/sh\nprobe "$*"\n')
    native = render(portal, "submit.yml.erb", mig_slice=choice, cores="3")["script"]["native"]
    (jupyter,) = tasks = portal.sbatch("--export=NONE", *native, script=SESSION).wait()
    portal.remove("/home/user/.bash_profile")

    assert (jupyter.devices, jupyter.reachable) == (devices, set(devices))
    assert tasks.stdout == f"GPU slice: {''.join(devices) or 'none'}\n"
    assert (jupyter.env["SLURM_CPUS_PER_TASK"], jupyter.env["JUPYTER_TOKEN"]) == ("3", "secret")
    assert jupyter.env["PWD"] == "/home/user"
    assert f"base_url=/node/{jupyter.node}/4321/" in jupyter.label
    view = render(portal, "view.html.erb", host=jupyter.node, port=4321, password='a"b')
    assert f'action="/node/{jupyter.node}/4321/login"' in view
    assert 'value="a&quot;b"' in view


@one_slurm
@pytest.mark.parametrize(
    "forged",
    [
        {"mig_slice": 'H100_1g.10gb:1", "--qos=high'},
        {"mig_slice": "H100_1g.10gb\n  - --exclusive"},
        {"mig_slice": "H100"},
        {"mig_slice": ["H100_1g.10gb"]},
        {"mig_slice": None},
        {"cores": "2\n--exclusive"},
        {"cores": "17"},
    ],
)
def test_a_forged_value_submits_nothing(portal, forged):
    refusal = render(portal, "submit.yml.erb", **{"mig_slice": "H100_1g.10gb", "cores": "2", **forged})
    assert refusal.startswith(
        "Choose from 1 to 16" if "cores" in forged else "That GPU slice is not on offer"
    )


@one_slurm
def test_the_manuals_lines_add_the_field_to_another_app(portal):
    page = (CHECKOUT / "docs/integrations.md").read_text().replace("/var/www/ood/apps/sys/jupyter_mig", APP)
    form, submit = re.findall(r"```erb\n(.*?)```", page, re.DOTALL)
    portal.write(f"{APP}/../matlab/form.yml.erb", form)
    portal.write(f"{APP}/../matlab/submit.yml.erb", submit)
    assert render(portal, "../matlab/form.yml.erb")["attributes"]["mig_slice"] == field(portal)
    native = render(portal, "../matlab/submit.yml.erb", mig_slice="H100_7g.80gb")["script"]["native"]
    assert portal.sbatch("--export=NONE", *native).wait()[0].devices == (TABLE[13],)


def test_the_manifest_names_a_batch_connect_app():
    manifest = yaml.safe_load((CHECKOUT / "contrib/ondemand/jupyter_mig/manifest.yml").read_text())
    assert manifest["role"] == "batch_connect"
