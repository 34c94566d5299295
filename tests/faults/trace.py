"""Print a history as it is played, one line for each thing that happens."""

import re

from broker.model import actions, events
from broker.model.evidence import AttemptStatus, Place
from broker.model.native import NativeJob
from broker.model.records import Allocation, LogEntry
from tests.engine.virtual.site import Directory, Run, Task
from tests.faults.history import History


class Traced(History):
    def __init__(self, seed, write):
        self._write, self._names = write, {}
        super().__init__(seed)

    def trace(self, what, subject=None):
        for each in subject if isinstance(subject, list) else [subject]:
            if not isinstance(each, events.Surveyed | events.Configured):
                line = f"{self.now - 1000:4.0f}  {what} {'' if each is None else _describe(each)}"
                self._write(re.sub(r"\bb[a-z0-9]{13}\b", self._short_name, line).rstrip())

    def _short_name(self, token):
        return self._names.setdefault(token[0], f"T{len(self._names) + 1}")


def _describe(thing):
    match thing:
        case Place(token, slot):
            return f"{token}/{slot}"
        case tuple() if not hasattr(thing, "_fields"):
            return f"[{', '.join(map(_describe, thing))}]"
        case LogEntry():
            which = f"{thing.job}.{thing.indices}" if thing.indices else thing.job
            return f"job {which} {thing.state}: {thing.reason or ''}"
        case Run(directory=directory):
            end = f"killed: {thing.killed_by}" if thing.killed_by else f"code {thing.code}"
            return f"job {directory.job} in {_describe(directory.place)} {end if thing.is_over else ''}"
        case Task() | Directory() | actions.WatchedAttempt():
            return _describe(thing.place)
        case NativeJob():
            return f"{thing.id}={thing.name}/{thing.task}:{thing.cause or thing.phase}"
        case Allocation():
            return f"{thing.token} ({thing.role}, {thing.tasks})"
        case actions.AttemptSpec():
            return f"job {thing.job} in {_describe(thing.place)}"
    return _fields(thing) if hasattr(thing, "__struct_fields__") else str(thing)


def _fields(struct):
    values = ((name, getattr(struct, name)) for name in struct.__struct_fields__)
    said = " ".join(f"{name}={_describe(value)}" for name, value in values if value and name not in _OMITTED)
    return f"({said})" if isinstance(struct, AttemptStatus) else f"{type(struct).__name__}({said})"


_OMITTED = {"host", "age_s", "parents", "submissions", "unsuccessful", "owner", "command", "walltime_s"}
