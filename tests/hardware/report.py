"""Runs checks, and prints a line for each as plain text. Uses unittest, so that a node needs no pytest."""

import os
import platform
import textwrap
import unittest
from collections import Counter
from pathlib import Path

import gpus
import pynvml

from slurm_mig_prolog import __version__

# These keep GPUs open, which can stop the driver from destroying a slice.
MONITORS = {"nv-hostengine", "dcgm-exporter", "nvidia-persiste"}


class Check(unittest.TestCase):
    """A method's name says what we expect. `note` adds what was seen, where any answer would do."""

    notes = ()

    def note(self, text):
        self.notes = (*self.notes, text)

    def needs(self, things, what):
        if not things:
            self.skipTest(f"needs {what}")
        return things


class Report(unittest.TestResult):
    def __init__(self):
        super().__init__()
        self._totals = Counter()
        self._section = None

    def print_node(self):
        print(f"slurm-mig-prolog {__version__}, driver contract")
        print(f"Driver {pynvml.nvmlSystemGetDriverVersion()}, Linux {platform.release()}")
        print(f"Run as {'a user' if os.geteuid() else 'root'}, with Python {platform.python_version()}")
        print(f"NVIDIA's daemons: {', '.join(sorted(MONITORS & _running_programs())) or 'none'}")
        for gpu in gpus.all_gpus():
            mode = {None: "no MIG", False: "MIG off", True: f"MIG on, slices: {len(gpu.slices)}"}[gpu.mig]
            print(f"GPU {gpu.minor}: {gpu.model}, {mode}")

    def run(self, module):
        """The module's checks, in the order of its source."""
        for group in vars(module).values():
            if isinstance(group, type) and issubclass(group, Check):
                for name in vars(group):
                    if name.startswith("test_"):
                        self.run_one(group(name))

    def run_one(self, check):
        check.run(self)

    def print_totals(self):
        print("\n{ok} passed, {FAILED} failed, {skipped} skipped".format_map(self._totals))

    def addSuccess(self, test):
        self._print("ok", test)

    def addSkip(self, test, reason):
        self._print("skipped", test, reason)

    def addFailure(self, test, err):
        super().addFailure(test, err)
        self._print("FAILED", test, f"{err[0].__name__}: {err[1]}")

    addError = addFailure

    def _print(self, outcome, check, *details):
        if self._section is not type(check):
            self._section = type(check)
            print(f"\n{check.__doc__}")
        self._totals[outcome] += 1
        name = check.id().rpartition(".")[2].removeprefix("test_")
        print(f"{outcome:8}{name.replace('_', ' ')}", flush=True)
        for text in (*check.notes, *details):
            print(textwrap.indent(text.strip(), " " * 10), flush=True)


def _running_programs():
    names = set()
    for file in Path("/proc").glob("[0-9]*/comm"):
        try:
            names.add(file.read_text(errors="replace").strip())
        except OSError:
            continue  # It has just ended.
    return names
