"""Which of the node's live devices belong in gres.conf."""

from __future__ import annotations

from ...nodemap.model import Row
from ...nodemap.survey import Survey
from .present import PresentFiles
from .type_names import detected_types

# NVIDIA's cards for a console have 1 to 8 GiB. Its smallest current one for computing has 16.
MAX_DISPLAY_CARD_MIB = 8 << 10


def is_display_card(device: Row) -> bool:
    return not device.is_slice and 0 < (device.memory_mib or 0) <= MAX_DISPLAY_CARD_MIB


def omitted_on_purpose(survey: Survey, present: PresentFiles, devices: list[Row]) -> list[Row]:
    """The devices that the site keeps from jobs. A new slice is none of them: it was made to be used."""
    if detected := detected_types(survey, present):
        return [device for device in devices if device not in detected]
    listed = {one.device for one in present.gpus}
    unlisted = [device for device in devices if device not in listed]
    # Neither a broken line nor Gres= speaks of a device that has no line.
    is_complete = (
        present.gpus and not present.conf.faults and sum(present.counts.values()) <= len(present.gpus)
    )
    if is_complete and None not in listed:
        site_knows = "unlisted-device" in survey.settings.ignore_rules
        return [device for device in unlisted if site_knows or not device.is_slice]
    has_larger = not all(map(is_display_card, devices))
    stale_minors = {minor for one in present.gpus for minor, _, _ in one.named.addresses}
    return [
        device
        for device in unlisted
        if device.minor not in stale_minors and not device.is_slice and not _is_counted(device, present)
        if (has_larger and is_display_card(device)) or (is_complete and _only_slices_are_stale(present))
    ]


def _is_counted(device: Row, present: PresentFiles) -> bool:
    """Whether Gres= names this model, and no line has a GPU of it."""
    listed = {one.record.type.lower() for one in present.gpus}
    return any(kind and kind in device.model.lower() for kind in {*map(str.lower, present.counts)} - listed)


def _only_slices_are_stale(present: PresentFiles) -> bool:
    """The line of a whole GPU that is gone may mean one that has come back under another minor."""
    return all(one.device or one.named.instances for one in present.gpus)
