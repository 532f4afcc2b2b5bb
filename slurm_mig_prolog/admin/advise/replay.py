"""How long jobs would have waited for fixed slices, or for dynamic ones. Pure.

Only slices make a job wait here. The jobs of one Type start in the order in which they became eligible.
"""

from __future__ import annotations

import functools
import heapq
import itertools
from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ...dynamic.geometry import Geometry, Size
from .history import Job

Placed = tuple[int, int, int]  # the GPU, the memory slices taken there, and the shards


def fixed_waits(jobs: Iterable[tuple[int, int, int]], count: int) -> list[int]:
    """The wait of each (eligible, run time, slices) of one Type, on `count` slices. Each job must fit."""
    free_at = [0] * count  # a heap
    waits = []
    for eligible, run_time, slices in jobs:
        if slices == 1:  # The search spends its time here.
            start = free_at[0] if free_at[0] > eligible else eligible
            heapq.heapreplace(free_at, start + run_time)
        else:
            start = max(eligible, *[heapq.heappop(free_at) for _ in range(slices)])
            for _ in range(slices):
                heapq.heappush(free_at, start + run_time)
        waits.append(start - eligible)
    return waits


class DynamicModel(NamedTuple):
    geometry: Geometry
    sizes: tuple[tuple[str, Size], ...]  # what a job of each Type gets


class DynamicGpus:
    """A job gets the first GPU with enough free shards. The hooks place its slice, and set the GPU's pad."""

    def __init__(self, gpus: Sequence[DynamicModel]) -> None:
        self._models = list(dict.fromkeys(gpus))
        self._model_of = [self._models.index(model) for model in gpus]
        self._states = [(0, 0)] * len(gpus)  # the memory slices in use, and the shards that jobs hold
        self.room: Counter[str] = Counter()  # how many more slices of each Type are sure to fit
        self._gpus_with_room: Counter[str] = Counter()  # a bit for each GPU
        self._rooms = functools.cache(self._count_rooms)
        self._place = functools.cache(self._best_place)
        for gpu, model in enumerate(self._model_of):
            for kind, room in self._rooms(model, 0, 0).items():
                self.room[kind] += room
                self._gpus_with_room[kind] |= 1 << gpu

    def room_for(self, size: Size, geometry: Geometry, used: int, held: int) -> int:
        return (geometry.shards - held - geometry.pad(used, held)) // size.shards

    def start(self, kind: str) -> Placed:
        bits = self._gpus_with_room[kind]
        gpu = (bits & -bits).bit_length() - 1  # the lowest bit that is set
        used, held = self._states[gpu]
        mask, shards = self._place(self._model_of[gpu], kind, used)
        self._change(gpu, used | mask, held + shards)
        return gpu, mask, shards

    def end(self, placed: Placed) -> None:
        gpu, mask, shards = placed
        used, held = self._states[gpu]
        self._change(gpu, used & ~mask, held - shards)

    def _change(self, gpu: int, used: int, held: int) -> None:
        before = self._rooms(self._model_of[gpu], *self._states[gpu])
        self._states[gpu] = used, held
        for kind, room in self._rooms(self._model_of[gpu], used, held).items():
            if room != before[kind]:
                self.room[kind] += room - before[kind]
                if not (room and before[kind]):
                    self._gpus_with_room[kind] ^= 1 << gpu

    def _count_rooms(self, model: int, used: int, held: int) -> dict[str, int]:
        geometry, sizes = self._models[model]
        return {kind: self.room_for(size, geometry, used, held) for kind, size in sizes}

    def _best_place(self, model: int, kind: str, used: int) -> tuple[int, int]:
        geometry, sizes = self._models[model]
        size = dict(sizes)[kind]
        start = geometry.best_start(size, used)
        assert start is not None  # The pad leaves Slurm only shards that have a place.
        return size.mask(start), size.shards


def dynamic_waits(jobs: Mapping[str, Sequence[Job]], gpus: DynamicGpus) -> list[int]:
    """The oldest job that fits starts, and may pass other Types. Jobs that can never fit are left out."""
    usable = [(job, kind) for kind in jobs for job in jobs[kind] if job.slices <= gpus.room[kind]]
    arrivals = deque(sorted(usable, key=lambda arrival: arrival[0].eligible))
    queues: dict[str, deque[Job]] = {}
    running: list[tuple[int, list[Placed]]] = []  # a heap, by the job's end
    waits = []
    while arrivals or running:
        if running and (not arrivals or running[0][0] <= arrivals[0][0].eligible):
            now, places = heapq.heappop(running)
            for placed in places:
                gpus.end(placed)
        else:
            job, kind = arrivals.popleft()
            now = job.eligible
            queues.setdefault(kind, deque()).append(job)
        while ready := [
            (queue[0], kind) for kind, queue in queues.items() if queue[0].slices <= gpus.room[kind]
        ]:
            job, kind = min(ready)
            queues[kind].popleft()
            if not queues[kind]:
                del queues[kind]
            places = list(map(gpus.start, itertools.repeat(kind, job.slices)))
            heapq.heappush(running, (now + job.run_time, places))
            waits.append(now - job.eligible)
    return waits
