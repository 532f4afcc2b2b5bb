"""The reference node's files in other orders, and what tests of edits and faults look at."""

from testnode import REFERENCE

FIRST, SECOND, *OTHER_LINES = REFERENCE.gres_conf().splitlines(keepends=True)
SWAPPED = "".join([SECOND, FIRST, *OTHER_LINES])
REVERSED = ",".join(reversed(REFERENCE.gres().split(",")))


def device(cluster, *request):
    ((uuid,),) = (task.devices for task in cluster.srun(*request))
    return uuid


def is_drained(cluster):
    return "DRAIN" in cluster.node_field("State")
