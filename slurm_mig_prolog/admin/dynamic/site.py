"""What setup and reslice do for dynamic slices, besides the GPUs' own lines."""

from __future__ import annotations

import os
from dataclasses import dataclass

from ...dynamic import cli_filter
from ...dynamic.accounting import pad_qos_notes, settings_to_add
from ...dynamic.gres import gres_by_node, offered_sizes
from ...dynamic.names import PAD_PARTITION
from ...dynamic.slurm_conf import partition_line, why_pads_cannot_start
from ...nodemap.survey import Survey
from ...slurm.slurm_conf import SlurmConf
from ...system.machine import text_or_empty
from ..reslice.slurm_lines import MissingLine, replacing, setting_line
from ..words import fold

EXPERIMENTAL = "dynamic slices are experimental: they have not run on real cards yet"


@dataclass(frozen=True)
class DynamicSite:
    """What the cluster's files need, once this node has its new Gres=."""

    conf: SlurmConf
    directory: str  # of Slurm's files
    node: str

    @classmethod
    def of(cls, survey: Survey, own_gres_conf: str) -> DynamicSite:
        """On a node that has no slurm.conf yet, the filter goes beside gres.conf."""
        return cls(
            survey.slurm_conf_if_any,
            os.path.dirname(survey.conf_path or own_gres_conf) or "/etc/slurm",
            survey.node,
        )

    @property
    def filter_path(self) -> str:
        return cli_filter.our_file(cli_filter.called_file(self.conf, self.directory))

    def missing_lines(self, own_gres: str) -> list[MissingLine]:
        lines = [setting_line(self.conf, needed.key, needed.value) for needed in settings_to_add(self.conf)]
        if why_pads_cannot_start(self.conf, self.node):
            nodes = [node for node, gres in self._gres_by_node(own_gres).items() if offered_sizes(gres)]
            old = [one for one in self.conf.settings.get("partitionname", []) if one.value == PAD_PARTITION]
            lines.append(replacing(old, partition_line(fold(nodes))))
        return lines

    def filter_text(self, own_gres: str) -> str:
        return cli_filter.filter_text(self._gres_by_node(own_gres).values())

    def outdated_filter(self, own_gres: str) -> str | None:
        """The text that the file should have and has not. A node without dynamic GPUs needs no new file."""
        old = text_or_empty(self.filter_path)
        if not (old or offered_sizes(own_gres)):
            return None
        new = self.filter_text(own_gres)
        return None if new == old else new

    def notes(self, own_gres: str) -> list[str]:
        notes, path = [], self.filter_path
        if self.outdated_filter(own_gres):
            notes.append(f'Save the output of "mig-resolve gres-conf --cli-filter" as {path}.')
        if not cli_filter.reaches_ours(called := cli_filter.called_file(self.conf, self.directory)):
            notes.append(f"Call {path} from your own {os.path.basename(called)}, as its first lines show.")
        notes.append(
            f"Copy {path} to every machine that runs sbatch, srun or salloc, before slurm.conf has "
            "CliFilterPlugins=lua. Without it they cannot submit any job."
        )
        return notes + pad_qos_notes(self.conf)

    def _gres_by_node(self, own_gres: str) -> dict[str, str]:
        return gres_by_node(self.conf) | {self.node: own_gres}
