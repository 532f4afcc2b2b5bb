"""Grid Engine's resource maps (RSMAP): an id for each device, and the devices that a job's ids name.

An id is made of the GPU's UUID, the profile and the instance's number: mig_7f57f032_1g10gb_9.
Minors and MIG UUIDs can change with a boot, and a position in a list shifts when a slice goes.
"""

from __future__ import annotations

import re

from ..errors import quoted
from ..nodemap.join import Hardware
from ..nodemap.model import NO_SLURM, NodeMap, Row
from ..nvidia import caps, procfs
from ..nvidia.inventory import Inventory
from ..system.machine import Machine
from .model import Refusal, Rule

PREFIX = "SGE_HGR_"
REDO_MAP = 'ask your admin to compare complex_values with "mig-resolve gridengine rsmap"'
GENERAL_CURE = 'ask your admin to run "mig-resolve make-caps" and "mig-resolve gridengine rsmap"'

_TASK_PREFIX = "SGE_HGR_TASK_"
# Licences, and on Altair's plain consumables such as gpu_mem=8G, come in the same kind of variable.
# contrib/gridengine/mig-starter relies on every match holding "gpu", "mig" or "cuda".
_GPU_COMPLEX = re.compile(r"n?gpus?|gpu_cards?|cuda|mig|(gpu|mig)\w*?[0-9]g[._]?[0-9]+gb.*", re.IGNORECASE)
_GPU_ID = re.compile(r"(gpu|mig)([-_][0-9a-f]{8}|-gpu-|_?[0-9]+$)", re.IGNORECASE)


def gpu_grants(machine: Machine) -> dict[str, str]:
    """The job's SGE_HGR_ variables that grant GPUs, going by the complex's name or by its ids."""
    values = {name: machine.getenv(name) or "" for name in machine.variables(PREFIX)}
    complexes = {
        _complex(name)
        for name, value in values.items()
        if _GPU_COMPLEX.fullmatch(_complex(name)) or any(map(_GPU_ID.match, _words(value)))
    }
    return {name: value for name, value in values.items() if _complex(name) in complexes and _words(value)}


def host_map(machine: Machine, hardware: Hardware) -> NodeMap:
    """The driver's devices. Slurm's files, should the host have any, say nothing about this job."""
    return hardware.join(NodeMap(machine.hostname(), detection=NO_SLURM, slurm_sets_cuda=False))


def device_id(row: Row, inventory: Inventory) -> str:
    gpu = _gpu_uuid(row, inventory)[4:12]
    if not row.is_slice:
        return f"gpu_{gpu}"
    return f"mig_{gpu}_{size_word(row)}_{row.gi}" + (f"_{row.ci}" if row.ci else "")


def size_word(row: Row) -> str:
    """A profile in letters, digits and underscores: Grid Engine reads ":" and "-" in an id itself."""
    return re.sub(r"[^A-Za-z0-9]", "_", row.profile.replace(".", "").replace("-", "_no"))


def granted_rows(grants: dict[str, str], names: dict[str, list[Row]], faults: list[str]) -> tuple[Row, ...]:
    """Each device once: a shared one is granted repeatedly, and CUDA sees none in a list with repeats."""
    rows: dict[Row, None] = {}
    for variable, word in _own_ids(grants):
        found = names.get(word.lower(), [])
        if len(found) != 1:
            why = "several devices" if found else "no device that this job can see"
            why += f" ({faults[0]})" if faults and not found else ""
            raise Refusal(Rule.OUTSIDE_TASK, f"{quoted(word)} in {variable} names {why}", REDO_MAP)
        rows[found[0]] = None
    return tuple(rows)


def with_uuids(grants: dict[str, str], names: dict[str, list[Row]]) -> dict[str, str]:
    """New values for the variables, as many job scripts copy theirs into CUDA_VISIBLE_DEVICES.

    Plain numbers stay: CUDA knows them, and scripts pass them to programs.
    """
    values = {}
    for variable, value in grants.items():
        words = _words(value)
        uuids = (names[word.lower()][0].uuid if word.lower() in names else word for word in words)
        new = ",".join(dict.fromkeys(uuids))
        if new != value and variable.isidentifier() and not all(map(str.isdigit, words)):
            values[variable] = new
    return values


def rows_by_name(
    machine: Machine, node_map: NodeMap, inventory: Inventory, has_slices: bool
) -> dict[str, list[Row]]:
    """All that a site may call its devices, in lower case."""
    has_mig = has_slices or any(gpu["mig"] for gpu in inventory["gpus"])
    numbers = () if has_mig else _gpu_numbers(machine, node_map)  # Under MIG, 1 may mean a slice.
    named: dict[str, list[Row]] = {}
    for row in node_map.rows:
        if row.fault:
            continue
        names = {device_id(row, inventory), row.uuid}
        if row.is_slice:
            names.add(f"MIG-{_gpu_uuid(row, inventory)}/{row.gi}/{row.ci}")
        elif row.minor in numbers:
            names.update(f"{prefix}{numbers.index(row.minor)}" for prefix in ("", "gpu", "gpu_"))
        for name in names:
            named.setdefault(name.lower(), []).append(row)
    return named


def _gpu_numbers(machine: Machine, node_map: NodeMap) -> tuple[int, ...]:
    """The minors in the order of nvidia-smi outside a job."""
    if node_map.gpu_order and not caps.some_gpu_is_denied(machine):
        return node_map.gpu_order
    return procfs.minors_in_pci_order(machine)


def _own_ids(grants: dict[str, str]) -> list[tuple[str, str]]:
    """Altair's also names a task's part of the host's grant. Where it does, that part counts."""
    ids = []
    for variable, value in grants.items():
        if _TASK_PREFIX + variable.removeprefix(PREFIX) in grants:
            continue
        whole = PREFIX + _complex(variable)
        if not set(_words(value)).issubset(_words(grants.get(whole, value))):
            raise Refusal(
                Rule.OUTSIDE_TASK,
                f"{variable} has ids that {whole} lacks",
                "do not pass them on with qsub -V or -v",
            )
        ids += [(variable, word) for word in _words(value)]
    return ids


def _words(value: str) -> list[str]:
    """Grid Engine writes spaces between ids, and with_uuids() commas."""
    return value.replace(",", " ").split()


def _complex(variable: str) -> str:
    return variable.removeprefix(_TASK_PREFIX if variable.startswith(_TASK_PREFIX) else PREFIX)


def _gpu_uuid(row: Row, inventory: Inventory) -> str:
    return next(gpu["uuid"] for gpu in inventory["gpus"] if gpu["minor"] == row.minor)
