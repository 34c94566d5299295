"""Parse the `key = value` records that PBS Pro and Torque print.

The text form is read because the JSON of PBS Pro can hold bad escapes, and `qstat -x` means XML to Torque and
history to PBS Pro.
"""

import re

from broker.model.inventory import MachineState

Record = dict[str, str]

_ATTRIBUTE = re.compile(r" +([\w.-]+) = ?(.*)")


def read_records(text: str, heading: str) -> dict[str, Record]:
    """Return the records by name. Values fold with a tab, and what follows a bare newline is dropped."""
    records: dict[str, Record] = {}
    record: Record = {}
    in_value = False
    for line in text.replace("\r\n", "\n").replace("\n\t", "").split("\n"):
        if attribute := _ATTRIBUTE.fullmatch(line):
            record.setdefault(attribute[1], attribute[2].strip())
        elif (heading or not in_value) and (name := re.fullmatch(rf"{heading}(\S+)\s*", line)):
            record = records.setdefault(name[1], {})
        in_value = bool(attribute or (in_value and line.strip()))
    return records


def size(text: str | None) -> int | None:
    """Read `64gb` as bytes. The unit of `100mw` is the word of 8 bytes."""
    match = re.fullmatch(r"(\d{1,18})([kmgtp]?)([bw]?)", (text or "").lower())
    if not match:
        return None
    return int(match[1]) * (8 if match[3] == "w" else 1) << 10 * " kmgtp".index(match[2] or " ")


def listed(text: str | None) -> list[str]:
    return [word.strip() for word in (text or "").split(",") if word.strip()]


def machine_state(node: Record) -> MachineState:
    states = set(listed(node.get("state")))
    if states & {"down", "state-unknown", "stale", "Stale", "unresolvable", "MOM-list-not-sent"}:
        return MachineState.DOWN
    return MachineState.DRAINING if states & {"offline", "maintenance"} else MachineState.UP


def is_open(node: Record) -> bool:
    """Tell whether the node's unused CPUs can be had. An exclusive job prevents that."""
    return set(listed(node.get("state"))) <= {"free", "sleep", "<various>"}
