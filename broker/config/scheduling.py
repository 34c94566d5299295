"""Read the `[scheduling]` table and a site's `maintenance` windows."""

from datetime import datetime
from functools import partial

from broker.config import values
from broker.config.document import Reader, read_entries, read_keys
from broker.config.policies import policy_name
from broker.model.errors import InvalidError
from broker.model.inventory import Maintenance
from broker.model.scheduling import Scheduling, UserSettings

_CAPS: dict[str, Reader] = {"max_jobs": values.count, "max_cpus": values.count}
_WINDOW = "{ from = 2030-01-31T08:00:00, until = 2030-01-31T18:00:00 }"


def read_scheduling(table: object) -> Scheduling:
    readers: dict[str, Reader] = {
        "policy": policy_name,
        "max_moves": values.whole,
        "ageing": values.period,
        "half_life": values.period,
        "reserve_after": values.delay,
        "users": partial(read_entries, read=_user),
        "projects": partial(read_entries, read=_project),
    }
    return Scheduling(**read_keys(table, readers | _CAPS))


def _user(_name: str, table: object) -> UserSettings:
    return UserSettings(**read_keys(table, {"share": values.factor} | _CAPS))


def _project(_name: str, table: object) -> float:
    return float(read_keys(table, {"share": values.factor}).get("share", 1))


def read_maintenance(value: object) -> tuple[Maintenance, ...]:
    return tuple(map(_window, values.one_or_more(value)))


def _window(table: object) -> Maintenance:
    if not isinstance(table, dict):
        raise InvalidError(f"expected a list of {_WINDOW}")
    found = read_keys(table, {"from": _moment, "until": _moment})
    if len(found) < 2 or found["until"] <= found["from"]:
        raise InvalidError(f"it needs a `from` and a later `until`, as in {_WINDOW}")
    return Maintenance(start=found["from"], end=found["until"])


def _moment(value: object) -> float:
    if not isinstance(value, datetime) or not 1971 <= value.year < 9999:
        raise InvalidError("expected a date with its time and no quotes, such as 2030-01-31T08:00:00")
    return value.timestamp()
