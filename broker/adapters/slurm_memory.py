"""Find the jobs that Slurm's OverMemoryKill has ended.

Without cgroups, Slurm 22.05 kills a step with SIGKILL once a sample of its memory is over the limit, and then
calls the job FAILED instead of OUT_OF_MEMORY. Only the step's row in sacct tells the cause.
"""

import re
from collections.abc import Sequence

from broker.model.units import format_size, parse_size

_SIZE = r"(\d{1,15}(?:\.\d+)?)([KMGT]?)"


def killed_at_limit(rows: Sequence[re.Match[str]]) -> dict[str, str]:
    """Map the id of each such job to what the history shows."""
    limits = {_id(row): _limit(row["tres"]) for row in rows if not row["step"] and row["state"] == "FAILED"}
    killed = {}
    for row in rows:
        if row["step"] and row["state"].startswith("CANCELLED") and (limit := limits.get(_id(row))):
            peak = _size(re.fullmatch(_SIZE, row["peak"]))
            if peak > limit:
                killed[_id(row)] = f"killed while it used {format_size(peak)}"
    return killed


def _id(row: re.Match[str]) -> str:
    return f"{row['job']}_{row['tasks']}" if row["tasks"] else row["job"]


def _limit(tres: str) -> int:
    """Return the memory of one node, or 0 if Slurm does not schedule memory."""
    nodes = re.search(r"\bnode=([1-9]\d{0,8})", tres)
    return _size(re.search(rf"(?:^|,)mem={_SIZE}", tres)) // (int(nodes[1]) if nodes else 1)


def _size(match: re.Match[str] | None) -> int:
    return parse_size(match[1] + (match[2] or "B")) if match else 0
