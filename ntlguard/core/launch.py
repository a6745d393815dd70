"""What torchrun tells a process."""

import os


def world_size() -> int:
    launched = all(name in os.environ for name in ("WORLD_SIZE", "RANK", "MASTER_ADDR"))
    return int(os.environ["WORLD_SIZE"]) if launched else 1


def rank() -> int:
    return int(os.environ["RANK"]) if world_size() > 1 else 0


def local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", 0))
