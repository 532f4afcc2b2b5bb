"""GPU models and their MIG profiles, from NVIDIA's MIG user guide and `nvidia-smi mig -lgip` and `-lgipp`."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Profile:
    name: str
    id: int
    compute: int
    memory_mb: int
    starts: tuple[int, ...]
    size: int
    gi_ids: tuple[int, ...]
    multiprocessors: int


@dataclass(frozen=True)
class Card:
    type: str
    model: str
    memory_mb: int
    profiles: tuple[Profile, ...] = ()

    def profile(self, name):
        for profile in self.profiles:
            if profile.name == name:
                return profile
        raise ValueError(f"{self.model} has no profile {name}, only {[p.name for p in self.profiles]}")


_HOPPER_SMS = (16, 26, 32, 60, 64, 132)
_AMPERE_SMS = (14, 14, 28, 42, 56, 98)


def _seven_slices(gb, memory_mb, sms):
    """`gb`, as the names have it, and `memory_mb` are for an eighth, a quarter, half and all of a card."""
    return (
        Profile(f"1g.{gb[0]}gb", 19, 1, memory_mb[0], tuple(range(7)), 1, tuple(range(7, 15)), sms[0]),
        Profile(f"1g.{gb[0]}gb+me", 20, 1, memory_mb[0], tuple(range(7)), 1, tuple(range(7, 15)), sms[0]),
        Profile(f"1g.{gb[1]}gb", 15, 1, memory_mb[1], (0, 2, 4, 6), 2, (3, 4, 5, 6), sms[1]),
        Profile(f"2g.{gb[1]}gb", 14, 2, memory_mb[1], (0, 2, 4), 2, (3, 4, 5, 6), sms[2]),
        Profile(f"3g.{gb[2]}gb", 9, 3, memory_mb[2], (0, 4), 4, (1, 2), sms[3]),
        Profile(f"4g.{gb[2]}gb", 5, 4, memory_mb[2], (0,), 4, (1, 2), sms[4]),
        Profile(f"7g.{gb[3]}gb", 0, 7, memory_mb[3], (0,), 8, (0,), sms[5]),
    )


_H100_80 = _seven_slices((10, 20, 40, 80), (9984, 20096, 40448, 81152), _HOPPER_SMS)
_H100_NVL = _seven_slices((12, 24, 47, 94), (11008, 22144, 47488, 95360), _HOPPER_SMS)
_H200 = _seven_slices((18, 35, 71, 141), (16384, 33280, 71424, 143360), _HOPPER_SMS)  # from a real card
_A100_40 = _seven_slices((5, 10, 20, 40), (4864, 9856, 19968, 40192), _AMPERE_SMS)
_A100_80 = _seven_slices((10, 20, 40, 80), (9728, 19968, 40192, 80896), _AMPERE_SMS)

H100_80 = Card("H100", "NVIDIA H100 80GB HBM3", 81559, _H100_80)
H100_NVL = Card("H100", "NVIDIA H100 NVL", 95830, _H100_NVL)
H200 = Card("H200", "NVIDIA H200", 143771, _H200)
A100_40 = Card("A100", "NVIDIA A100-SXM4-40GB", 40960, _A100_40)
A100_80 = Card("A100", "NVIDIA A100-SXM4-80GB", 81920, _A100_80)
A30 = Card(
    "A30",
    "NVIDIA A30",
    24576,
    (
        Profile("1g.6gb", 14, 1, 5952, (0, 1, 2, 3), 1, (3, 4, 5, 6), 14),
        Profile("1g.6gb+me", 21, 1, 5952, (0, 1, 2, 3), 1, (3, 4, 5, 6), 14),
        Profile("2g.12gb", 5, 2, 11968, (0, 2), 2, (1, 2), 28),
        Profile("2g.12gb+me", 6, 2, 11968, (0, 2), 2, (1, 2), 28),
        Profile("4g.24gb", 0, 4, 24064, (0,), 4, (0,), 56),
    ),
)
V100 = Card("V100", "Tesla V100-SXM2-32GB", 32768)

CARDS = {card.model: card for card in (H100_80, H100_NVL, H200, A100_40, A100_80, A30, V100)}
