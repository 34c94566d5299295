"""What jobs have used. Totals are kept by the hour, and outlast the jobs."""

from msgspec import Struct

HOUR = 3600


class Usage(Struct, frozen=True, kw_only=True):
    """Of one attempt that ran, or a sum of them."""

    hour: int  # in which it ended, counted from the epoch
    owner: str
    project: str
    site: str
    runs: int
    core_s: float
    gpu_s: float
    wait_s: float
    cost: float
