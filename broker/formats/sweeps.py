"""Make the array that `--array`, `--each` or `--grid` asks for."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from broker.formats.option_values import count
from broker.model.errors import InvalidError
from broker.model.placeholders import placeholders_in
from broker.model.spec import Array, JobSpec

TABLE_KEYS = ("encoding", "sheet", "header", "rows", "cells")
SWEEP_KEYS = ("array", "each", "grid", *TABLE_KEYS)


def with_sweep(
    spec: JobSpec, given: Mapping[str, Any], exists: Callable[[str], bool], read: Callable[[str], bytes]
) -> JobSpec:
    for key in given.keys() & {"array", "each", "grid"}:
        if spec.array and spec.array.rows:
            raise InvalidError(f"--{key}: the file is a sweep with values of its own; leave the option out")
    if "grid" in given and spec.array:
        raise InvalidError("--grid: the job is an array already; remove that, and add --grid index=RANGE")
    array = array_for(spec, given, exists, read)
    for name in (axis.name for axis in given.get("grid", ())):
        if name not in placeholders_in(spec, after_dollar=True):
            raise InvalidError(
                f"--grid: nothing uses {{{name}}}, so its jobs would be alike; put '{{{name}}}' into the "
                f"command, or add --env '{name.upper().replace('-', '_')}={{{name}}}'"
            )
    return replace(spec, array=array or spec.array)


def array_for(
    spec: JobSpec, given: Mapping[str, Any], exists: Callable[[str], bool], read: Callable[[str], bytes]
) -> Array | None:
    """The placeholders of `spec` help to tell a table's column names from the titles above them."""
    choices = {key: given[key] for key in TABLE_KEYS if key in given}
    array: Array | None = given.get("array")
    if "each" in given:
        from broker.formats.tables.reader import read_table
        from broker.formats.tables.rows import TableOptions

        path, throttle = given["each"], None
        if not exists(path) and (throttled := re.fullmatch(r"(.+)%(\d+)", path, re.DOTALL)):
            path, throttle = throttled[1], count(throttled[2])
        axes = {axis.name for axis in given.get("grid", ())}
        options = TableOptions(used=frozenset(placeholders_in(spec)) - axes, **choices)
        array = replace(read_table(read(path), path, options), throttle=throttle)
    elif choices:
        raise InvalidError(f"--{next(iter(choices))} says how to read a table; add --each TABLE, or drop it")
    if "grid" not in given:
        return array
    if "array" in given:
        raise InvalidError("a grid numbers its own jobs; instead of --array RANGE, add --grid index=RANGE")
    from broker.formats.grid import grid_array

    return grid_array(given["grid"], array)
