import re
from pathlib import Path

import pytest

from slurm_mig_prolog.settings import KEYS, PATH, Settings, parse_settings

from .fakes import FakeMachine

ROOT = Path(__file__).parents[2]


def test_the_sample_of_version_1_opens_whole():
    assert parse_settings((ROOT / "tests/samples/settings-1.conf").read_text()) == Settings(
        mode="log",
        on_error="hide",
        format="index",
        spread=True,
        also_export=("APPTAINERENV_CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"),
        job_files=("jobstats", "dcgm:/run/dcgm-jobs"),
        timeout=5,
        gres="gpu:1g.10gb:7,gpu:a100:1",
    )


def test_the_example_file_and_the_manual_show_every_default():
    example = re.findall(r"^#(\w+)=(.*)", (ROOT / "contrib/mig-resolve.conf.example").read_text(), re.M)
    manual = re.findall(r"^\| `(\w+)` \| `(\w+)`", (ROOT / "docs/settings.md").read_text(), re.M)
    assert example == manual
    assert tuple(key for key, _ in example) == KEYS
    assert parse_settings("".join(f"{key}={value}\n" for key, value in example)) == Settings()


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffmode=LOG\r\nalsoexport=A,B\r\n",
        '  Mode = "log"  AlsoExport = A, B # größe',
        "Mode=off\nMode\xa0=\xa0log\nAlsoExport=A,\\\n  B,",
        "Mode='log'\rAlsoExport=“A,B”",
    ],
)
def test_settings_read_the_same_however_they_are_typed(text):
    assert parse_settings(text) == Settings(mode="log", also_export=("A", "B"))


@pytest.mark.parametrize(
    "line",
    [
        "Mode=of",
        "Mode: off",
        "Mode=",
        "Timeout=0",
        "Timeout=1e9",
        "AlsoExport=A;B",
        "JobFiles=dcgm:here",
        "Version=2",
    ],
)
def test_a_bad_line_is_reported_and_the_rest_holds(line):
    settings = parse_settings(f"OnError=hide\n{line}\n")
    (message,) = settings.messages
    assert message.startswith(f"{PATH}:2: ")
    assert settings._replace(complaints=()) == Settings(on_error="hide")


def test_an_unreadable_file_is_reported_and_the_defaults_hold():
    done = FakeMachine(facts={("settings", PATH): PermissionError(13, "Permission denied")}).command("7")
    assert (done.status, done.out[:12]) == (0, "MIG-68d47441")
    assert "cannot be read (Permission denied), so it is ignored; make it readable" in done.err
