"""The completions, typed into real interactive shells."""

import re
import subprocess

import pytest
from references.interface import COMMON, EVERY, FILES
from testnode import installers, roots
from testnode.installers import SLURM
from testnode.product import CHECKOUT
from testnode.sandbox import Sandbox

# Tab puts every match on the line, and mig-resolve only shows what it was given.
ECHO = "PS1=; mig-resolve() { echo; printf '<%s>' \"$@\"; echo '<end>'; }\n"
BASH = ECHO + "source /srv/completions/mig-resolve; bind 'TAB: insert-completions'\n"
ZSH = (
    ECHO
    + """
    fpath=(/srv/completions $fpath); autoload compinit; compinit -D -u
    zstyle ':completion:*' completer _all_matches _complete
    zstyle ':completion:*' insert true
"""
)
SHELLS = {
    "bash": ("bash --rcfile /root/rc", BASH),
    "bash-completion": (
        "bash --rcfile /root/rc",
        "source /usr/share/bash-completion/bash_completion\n" + BASH,
    ),
    "zsh": ("zsh -d", ZSH),
}


@pytest.fixture(scope="module", params=SHELLS)
def complete(request, needs_node):
    """complete(line): the words that Tab offers at its end."""
    shell, startup = SHELLS[request.param]
    binds = {"/srv/completions": CHECKOUT / "packaging/completions"}
    with Sandbox([roots.root(SLURM), installers.tools()], binds=binds) as node:
        for path in ("/root/rc", "/root/.zshrc"):
            node.write(path, startup + "echo '<end>'\n")
        for name in ("one.json", "other file"):
            node.write(f"/files/{name}", "")
        terminal = node.spawn(
            ["script", "-qc", shell, "/dev/null"], stdin=subprocess.PIPE, cwd="/files", env={"TERM": "vt100"}
        )

        def answer():
            line = next(line for line in terminal.stdout if "<end>" in line)
            return re.findall("<(.*?)>", line)[:-1]

        def offers(line):
            print(f"mig-resolve {line}\t", file=terminal.stdin, flush=True)
            return set(answer()[len(line.split(" ")) - 1 :]) - {""}

        answer()
        yield offers


def offers_for(argument):
    return {"one.json", "other file"} if argument.value in FILES else set(argument.choices)


def test_each_command_offers_its_options(complete):
    for command in EVERY:
        flags = {flag for option in COMMON + command.options for flag in option.flags if flag[1] == "-"}
        assert complete(f"{command.name} --".lstrip()) == flags, command.name


def test_each_command_offers_its_next_word_or_files(complete):
    for command in EVERY:
        expected = {below.word for below in command.below}.union(*map(offers_for, command.operands))
        if expected:
            assert complete(f"{command.name} ".lstrip()) == expected, command.name


def test_an_option_is_followed_by_what_it_takes(complete):
    for command in EVERY:
        for option in command.options or COMMON:
            for flag in option.flags if option.value else ():
                assert complete(f"{command.name} {flag} ".lstrip()) == offers_for(option), (
                    command.name,
                    flag,
                )


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--node list --json expl", {"explain"}),
        ("--node=list expl", {"explain"}),
        ("list --snapshot=on", {"--snapshot=one.json"}),
        ("check --rules --severity=w", {"--severity=warning"}),
        ("gres-conf --type check one.json ot", {"other file"}),
        ("exec -- unshar", {"unshare"}),
        ("exec --node a unshar", {"unshare"}),
        ("exec -- cat on", {"one.json"}),
    ],
)
def test_lines_as_people_type_them(complete, line, expected):
    assert complete(line) == expected
