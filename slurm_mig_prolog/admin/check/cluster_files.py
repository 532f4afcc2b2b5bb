"""Slurm's three files, parsed once for all the nodes that are checked."""

from __future__ import annotations

import contextlib

from ...errors import Problem
from ...nodemap.survey import Survey, read_once
from ..gres_conf.repair import RepairedFile, repaired_file
from .finding import Place

KINDS = ("slurm.conf", "gres.conf", "cgroup.conf")


class ClusterFiles:
    """Any property may raise a Problem."""

    def __init__(self, survey: Survey) -> None:
        self.survey = survey
        self.path, self.parsed = survey.path_of, survey.parsed

    def place_of(self, key: str) -> Place:
        """The line of slurm.conf that sets a key, or else the file."""
        said = self.survey.slurm_conf.settings.get(key)
        return (
            Place(said[-1].statement.path, said[-1].statement.line)
            if said
            else Place(self.path("slurm.conf"))
        )

    @read_once
    def version(self) -> tuple[int, ...]:
        return self.survey.slurm.version_if_known()

    @read_once
    def gres_types(self) -> list[str]:
        return self.survey.slurm_conf.items("grestypes")

    @read_once
    def read_as_one_line(self) -> list[str]:
        """The files whose lines end in carriage returns alone."""
        paths = []
        for kind in KINDS:
            with contextlib.suppress(Problem):
                for path, text in self.parsed(kind).texts.items():
                    if "\r" in text.strip() and "\n" not in text.strip():
                        paths.append(path)
        return paths

    @read_once
    def has_several_gpu_nodes(self) -> bool:
        return len(self.survey.slurm_conf.gpu_nodes()) > 1

    @read_once
    def repaired_gres_conf(self) -> RepairedFile:
        return repaired_file(self.parsed("gres.conf").statements, self.version)
