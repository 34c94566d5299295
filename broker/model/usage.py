"""Usage is what jobs have consumed. Its totals are kept by the hour, and outlast the jobs."""

from msgspec import Struct

HOUR = 3600


class Usage(Struct, frozen=True, kw_only=True):
    """This is the usage of one attempt that ran, or the sum for several."""

    hour: int  # The attempt ended in this hour, counted from the epoch.
    owner: str
    project: str
    site: str
    runs: int
    core_s: float
    gpu_s: float
    wait_s: float
    cost: float
