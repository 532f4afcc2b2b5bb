"""How a node with dynamic GPUs looks: each of them is one device, and the jobs' slices are in no row."""

from __future__ import annotations

from typing import Any

from ..nodemap.join import Hardware
from ..nodemap.model import Row
from ..nodemap.survey import Survey, read_once
from ..nvidia.caps import Address
from ..nvidia.inventory import Inventory
from ..system.machine import Machine
from ..system.schema import from_json, parse
from . import CONFIG_PATH


def dynamic_minors(machine: Machine) -> frozenset[int]:
    """None if the file is damaged. Those GPUs then count as broken devices."""
    try:
        return frozenset(parse(list[int], from_json(Any, machine.read_trusted(CONFIG_PATH))["minors"]))
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return frozenset()


def live_slices(survey: Survey) -> tuple[Row, ...]:
    """The slices that the dynamic GPUs have now."""
    return survey.job_slices if isinstance(survey, DynamicSurvey) else ()


class DynamicSurvey(Survey):
    """On any other node it is a plain Survey. Admin commands always use it, as they can make GPUs dynamic."""

    @read_once
    def _minors(self) -> frozenset[int]:
        return dynamic_minors(self.machine)

    @read_once
    def instances(self) -> dict[tuple[int, int], list[int]]:
        return {
            (minor, gi): cis for (minor, gi), cis in super().instances.items() if minor not in self._minors
        }

    @read_once
    def inventory(self) -> Inventory:
        inventory = super().inventory.copy()
        inventory["gpus"] = [gpu.copy() for gpu in inventory["gpus"]]
        for gpu in inventory["gpus"]:
            if gpu["minor"] in self._minors:
                gpu["slices"] = []
        return inventory

    @read_once
    def hardware(self) -> Hardware:
        return _DynamicHardware(self, self._minors)

    @read_once
    def has_mig(self) -> bool:
        return bool(self._minors) or super().has_mig

    @read_once
    def job_slices(self) -> tuple[Row, ...]:
        rows = Hardware(self.machine, super().instances, super().inventory).device_rows()
        return tuple(row for row in rows if row.is_slice and row.minor in self._minors)


class _DynamicHardware(Hardware):
    def __init__(self, survey: Survey, minors: frozenset[int]) -> None:
        super().__init__(survey.machine, survey.instances, survey.inventory)
        self._minors = minors

    def _addresses(self) -> set[Address]:
        return super()._addresses().union((minor, None, None) for minor in self._minors & self._gpus.keys())

    def _whole_gpu(self, row: Row, minor: int) -> Row:
        return super()._whole_gpu(row._replace(is_dynamic=minor in self._minors), minor)

    def _wrong_mode(self, minor: int, mig: bool) -> str:
        if minor not in self._minors:
            return super()._wrong_mode(minor, mig)
        return "" if mig else "is to have dynamic slices but has MIG off"
