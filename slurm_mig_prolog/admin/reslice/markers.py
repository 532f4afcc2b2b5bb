"""What one run of reslice must tell the next."""

from ...system.markers import Marker

# The node's drain is ours.
DRAINED = Marker("reslice.drained")
# slurmctld has the devices in their old order. Holds its start time, once slurmd has the new order.
REORDERED = Marker("reslice.reordered")
