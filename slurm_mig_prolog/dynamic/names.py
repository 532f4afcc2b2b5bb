"""What dynamic slices are called in Slurm's files."""

SIZE_GRES = "migsize"  # the resource whose Types are a node's sizes
PAD_PARTITION = "migpad"  # only for root's jobs that hold the shards of a fragmented GPU


def dynamic_type(minor: int) -> str:
    """The Type of a GPU with dynamic slices, and of its shards."""
    return f"dynamic{minor}"


def is_dynamic_type(kind: str) -> bool:
    return kind.startswith("dynamic") and kind.removeprefix("dynamic").isdecimal()
