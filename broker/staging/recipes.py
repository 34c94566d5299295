"""Recipes as the `sh` text that a job's start runs. `remote/scripts/inputs.sh` has the functions."""

import time
from collections.abc import Iterator, Sequence
from shlex import quote

from broker.model.units import MIB
from broker.staging.delta import UnpackPlan
from broker.staging.layers import Layer
from broker.staging.tar import BLOCK

NAMES_PER_TOUCH = 400
# A listing counts only once the file system's clock has moved on, which takes Lustre up to a second.
# Only large inputs are worth that wait: without a listing, the inputs come home and are compared there.
WORTH_WAITING = 16 * MIB
SHORT_WAIT, LONG_WAIT = 3, 250  # in sleeps of 10 ms


def layer_scripts(number: int, plan: UnpackPlan) -> dict[str, str]:
    """Return the scripts that unpack one layer, by their names in the upload."""
    prefix = "" if plan.directory == "." else f"{plan.directory}/"
    originals = "".join(
        f"{each.pack.name} {each.start // BLOCK} {each.size} {prefix}{name}\n"
        for name, each in plan.originals.items()
        if "\n" not in prefix + name
    )
    return {f"layers/{number}.sh": "\n".join(_lines(plan)) + "\n", f"layers/{number}.originals": originals}


def _lines(plan: UnpackPlan) -> Iterator[str]:
    if not plan.ranges:
        yield "true"
        return
    yield "broker_ranges() {"
    for pack, start, size in plan.ranges:
        if size == pack.size:
            yield f'cat "$broker_packs/{pack.name}" || return'
        else:
            yield f"broker_range {pack.name} {start // BLOCK} {size} || return"
    yield "}"
    packs = {each.pack.name: each.pack.size for each in plan.ranges}
    yield f"broker_extract {quote(plan.directory)} {sum(packs.values())} {' '.join(packs)} || return"
    for mtime_ns, names in plan.times.items():
        moment, fraction = time.gmtime(mtime_ns // 10**9), mtime_ns % 10**9
        times = time.strftime(f"%Y-%m-%dT%H:%M:%S.{fraction:09d}Z %Y%m%d%H%M.%S", moment)
        for at in range(0, len(names), NAMES_PER_TOUCH):
            words = " ".join(quote(f"./{name}") for name in names[at : at + NAMES_PER_TOUCH])
            yield f"broker_touch {quote(plan.directory)} {times} {words} || return"


def attempt_script(layers: Sequence[tuple[int, Layer]], *, is_listed: bool) -> str:
    """Unpack what an earlier attempt wrote after the listing, so that it counts as this one's result."""
    given = [number for number, layer in layers if not layer.is_resumed]
    steps = [f". ../layers/{number}.sh" for number in given]
    if is_listed and given:
        wait = LONG_WAIT if sum(layer.size for _, layer in layers) >= WORTH_WAITING else SHORT_WAIT
        steps.append(f"broker_list_inputs {wait} {' '.join(map(str, given))}")
    steps += [f". ../layers/{number}.sh" for number, layer in layers if layer.is_resumed]
    return "".join(f"{step} || return\n" for step in steps)
