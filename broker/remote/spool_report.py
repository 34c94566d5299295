"""Parses the output of the shell function `spool_report`."""

import math
import re

from broker.model.evidence import AttemptStatus, ExitRecord, Place, Stop
from broker.model.units import KIB

_ATTEMPT = re.compile(r"^attempt (\w+)/(\d{1,9})\n", re.MULTILINE)
_CPU_TIME = re.compile(r"\b(\d{1,15})m ?(\d{1,15}(?:[.,]\d+)?)s")
_NUMBER = re.compile(r"[0-9]{1,18}")
_NEGLIGIBLE_CACHE = 0.1


def parse_report(text: str) -> tuple[AttemptStatus, ...]:
    _, *parts = _ATTEMPT.split(text)
    return tuple(
        _sighting(Place(token, int(slot)), lines.split("\n"))
        for token, slot, lines in zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    )


def _fields(lines: list[str]) -> dict[str, str]:
    return {key: value for key, _, value in (line.partition(" ") for line in lines)}


def _sighting(place: Place, lines: list[str]) -> AttemptStatus:
    fields = _fields(lines)
    # A listing made during the rename may show both names, or neither.
    tickets = sorted(line.removeprefix("ticket ") for line in lines if line.startswith("ticket "))
    match tickets[0].split(".", 3) if tickets else None:
        case None:
            return AttemptStatus(place, vanished=True)
        case ["by", "gateway", name]:
            return AttemptStatus(place, recalled_as=name)
        case ["by", token, _nonce, native_id]:
            record = _record([line.removeprefix("record ") for line in lines if line.startswith("record ")])
            host, heartbeat = fields.get("host"), fields.get("beat", "")
            return AttemptStatus(
                place,
                native_id,
                host=host,
                heartbeat=heartbeat,
                record=record,
                claimant=token,
                over="over" in fields,
                suspended="suspend" in fields,
            )
    return AttemptStatus(place, waiting=tickets == ["held"] and "waiting" in fields)


def _seconds(times: str) -> float:
    found = _CPU_TIME.findall(times)
    return sum(60 * int(minutes) + float(seconds.replace(",", ".")) for minutes, seconds in found)


def _numbers(fields: dict[str, str], name: str, count: int) -> list[int]:
    """Return zeros for a line that is missing or garbled, so that a measurement never costs the record."""
    found = [int(word) for word in fields.get(name, "").split() if _NUMBER.fullmatch(word)]
    return found if len(found) == count else [0] * count


def _cpu_s(fields: dict[str, str], reaped_s: float) -> float | None:
    """The shell counts only the processes that were waited for, which those of a killed script are not."""
    [total] = _numbers(fields, "cgroup_cpu", 1)
    if total:
        return round(total / (1e6 if "usage_usec" in fields["cgroup_cpu"] else 1e9), 3)
    _, hundredths, elsewhere = _numbers(fields, "sampled", 3)
    return None if elsewhere or "unmeasured" in fields else round(max(reaped_s, hundredths / 100), 3)


def _peak_memory(fields: dict[str, str]) -> int | None:
    """A cgroup's peak misses no moment, but it includes the page cache, which the job does not need."""
    kib, _, elsewhere = _numbers(fields, "sampled", 3)
    peak, cached = _numbers(fields, "cgroup_memory", 2)
    if not peak:
        return None if elsewhere else kib * KIB or None
    if int(fields["memory_kills"]):  # The kernel drops the cache before it kills.
        return peak
    return max(peak - cached, kib * KIB) if kib or cached <= peak * _NEGLIGIBLE_CACHE else None


def _record(lines: list[str]) -> ExitRecord | None:
    """Return None for a record without its terminator, since the runner may still be writing it."""
    if lines[-1:] != ["end"]:
        return None
    fields = _fields(lines)
    stop, _, detail = fields.get("stop", "").partition(" ")
    try:
        # The last line of `times` is for the runner's children.
        cpu = _seconds(lines[-2]) - _seconds(fields.get("cpu_before", ""))
        walltime = float(fields["ended"]) - float(fields["began"])
        if not math.isfinite(walltime):  # JSON would store it as null, and the store would not load.
            return None
        return ExitRecord(
            code=int(fields["code"]),
            signal=f"SIG{fields['signal']}" if fields.get("signal") else None,
            stop=Stop(stop) if stop else None,
            detail=detail,
            memory_kills=int(fields["memory_kills"]),
            disk_full=bool(fields.get("full")),
            warned=bool(fields.get("warned")),
            unfinished=bool(fields.get("unfinished")),
            requeued=bool(fields.get("requeued")),
            shared_directory=fields.get("shared_directory", ""),
            walltime_s=round(walltime, 2),
            cpu_s=_cpu_s(fields, cpu),
            peak_memory_bytes=_peak_memory(fields),
        )
    except (IndexError, KeyError, ValueError):
        return None
