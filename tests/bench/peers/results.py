"""The times: kept as JSON, so that parts may run apart, and shown as a table and a plot."""

import math
import statistics
from html import escape

import msgspec

from tests.bench.peers.field import FIELD, TARGETS
from tests.bench.peers.works import WORKS


class Result(msgspec.Struct):
    work: str
    name: str
    round_trip_ms: int
    seconds: list[float] = []
    over_s: int | None = None  # a round was stopped at this limit
    load: float = 0  # the machine's, before the first round

    @property
    def key(self):
        return self.work, self.name, self.round_trip_ms

    @property
    def median(self):
        return self.over_s or statistics.median(self.seconds)

    @property
    def figure(self):
        return f"over {self.over_s} s" if self.over_s else f"{self.median:.3g} s"

    def __str__(self):
        if self.over_s or len(self.seconds) == 1:
            return f"{self.figure} (1 round)"
        return (
            f"{self.figure} ({min(self.seconds):.3g} to {max(self.seconds):.3g}, {len(self.seconds)} rounds)"
        )


def load(path):
    return {each.key: each for each in msgspec.json.decode(path.read_bytes(), type=list[Result])}


def save(path, results):
    """They replace earlier results of the same contenders."""
    path.parent.mkdir(parents=True, exist_ok=True)
    merged = (load(path) if path.exists() else {}) | {each.key: each for each in results}
    path.write_bytes(msgspec.json.format(msgspec.json.encode(list(merged.values()))))


def _delays(results):
    return sorted({delay for _, _, delay in results})


def _rows(results, work):
    """Each entry that has run, with a result or None for each delay."""
    for entry in FIELD:
        cells = [results.get((work, entry.name, delay)) for delay in _delays(results)]
        if entry.work == work and any(cells):
            yield entry, cells


def _label(entry):
    return entry.name + ("" if entry.uses_ssh else " (no SSH)")


def _heading(delay):
    return f"{delay} ms round trip" if delay else "no delay"


def table(results):
    lines = []
    for work in WORKS:
        if rows := list(_rows(results, work)):
            lines += ["", f"| {WORKS[work].title} | {' | '.join(map(_heading, _delays(results)))} |"]
            lines.append("|---" * (1 + len(_delays(results))) + "|")
            lines += [
                f"| {_label(entry)} | {' | '.join(str(each or '') for each in cells)} |"
                for entry, cells in rows
            ]
    return "\n".join([*lines, "", *_verdicts(results)])


def _verdicts(results):
    for work, name, yardstick, most in TARGETS:
        for delay in _delays(results):
            ours = results.get((work, name, delay))
            uses_ssh = next(each.uses_ssh for each in FIELD if each.name == yardstick)
            if ours and (theirs := results.get((work, yardstick, delay if uses_ssh else 0))):
                ratio = ours.median / theirs.median
                yield (
                    f"{WORKS[work].title}, {_heading(delay)}: {name} takes {ratio:.2f}x {yardstick} "
                    f"(target {most}x: {'met' if ratio <= most else 'missed'})"
                )


_NAMES, _AXIS, _FIGURES, _ROW, _MARGIN = 190, 220, 80, 17, 16
_LEAST_S, _MOST_S = 0.3, 120
_COLOURS = {"broker": "#2b83c6", "script": "#59636e"}


def plot(results):
    """A line for each contender, with a bar for its median and a dot for each round."""
    columns = [_NAMES + at * (_AXIS + _FIGURES) for at in range(len(_delays(results)))]
    parts, top = [], _MARGIN
    for work in WORKS:
        rows = list(_rows(results, work))
        parts.append(_text(0, top := top + 12, WORKS[work].title, 'font-size="13" font-weight="bold"'))
        parts += [
            _text(left, top, _heading(delay)) for left, delay in zip(columns, _delays(results), strict=True)
        ]
        for entry, cells in rows:
            parts.append(_text(0, top := top + _ROW, _label(entry)))
            parts += [_bar(left, top, each) for left, each in zip(columns, cells, strict=True) if each]
        top += _ROW
    legend = (
        f"Shorter is better. The scale is logarithmic, from {_LEAST_S} s. Bars are medians, dots are rounds."
    )
    parts.append(_text(0, top := top + 8, legend, 'fill="#59636e"'))
    size = f'width="{columns[-1] + _AXIS + _FIGURES + _MARGIN}" height="{top + _MARGIN}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11">'
    frame = f'<rect {size} fill="white"/><g fill="#1f2328" transform="translate({_MARGIN} 0)">'
    return "\n".join([opening, frame, *parts, "</g></svg>\n"])


def _bar(left, baseline, result):
    def length(seconds):
        return max(_AXIS * math.log(seconds / _LEAST_S, _MOST_S / _LEAST_S), 1)

    colour = _COLOURS.get(result.name.partition(",")[0], "#c4c9cf")
    width = length(result.median)
    bar = f'<rect x="{left}" y="{baseline - 10}" width="{width:.1f}" height="12" fill="{colour}"/>'
    dots = [
        f'<circle cx="{left + length(each):.1f}" cy="{baseline - 4}" r="1.4"/>' for each in result.seconds
    ]
    return "".join([bar, *dots, _text(left + _AXIS + 6, baseline, result.figure)])


def _text(x, y, text, style=""):
    return f'<text x="{x}" y="{y}" {style}>{escape(text)}</text>'
