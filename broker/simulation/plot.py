"""Draw comparisons as an SVG image, with a bar for each policy's mean and a dot for each seed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from html import escape
from typing import NamedTuple

from broker.model.units import format_duration
from broker.simulation.comparison import Result, Service
from broker.simulation.placers import BASELINES, DEFAULT

_NAMES, _BARS, _FIGURES, _MARGIN = 150, 130, 64, 16  # widths
_ROW, _HEADING = 17, 40  # heights
_INK, _FAINT, _BASELINE, _ENGINE, _DEFAULT = "#1f2328", "#59636e", "#c4c9cf", "#9ecae9", "#2b83c6"


class _Chart(NamedTuple):
    title: str
    measure: Callable[[Service], float]
    origin: float
    label: Callable[[float], str]


def format_slowdown(slowdown: float) -> str:
    return f"{slowdown:.3f}" if slowdown < 2 else f"{slowdown:.2f}" if slowdown < 100 else f"{slowdown:.0f}"


_CHARTS = (
    _Chart("mean bounded slowdown, from 1", lambda service: service.slowdown, 1, format_slowdown),
    _Chart("95th-percentile wait", lambda service: service.p95_wait_s, 0, format_duration),
)
_PANEL = _NAMES + len(_CHARTS) * (_BARS + _FIGURES) + _MARGIN


def draw(panels: Mapping[str, Sequence[Result]]) -> str:
    """Draw the panels, which are keyed by their titles, two to a row."""
    tall = _HEADING + _ROW * max(map(len, panels.values())) + _MARGIN
    width, height = _MARGIN + _PANEL * min(len(panels), 2), 2 * _MARGIN + tall * -(-len(panels) // 2)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="11" fill="{_INK}">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
    ]
    for at, (title, results) in enumerate(panels.items()):
        parts.append(f'<g transform="translate({_MARGIN + at % 2 * _PANEL} {_MARGIN + at // 2 * tall})">')
        parts += [*_panel(title, results), "</g>"]
    legend = "Shorter is better. Bars are means and dots are seeds. Grey: baselines. Blue: broker."
    return "\n".join([*parts, _text(_MARGIN, height - _MARGIN, legend, f'fill="{_FAINT}"'), "</svg>\n"])


def _panel(title: str, results: Sequence[Result]) -> Iterator[str]:
    yield _text(0, 12, title, 'font-size="13" font-weight="bold"')
    for row, result in enumerate(results):
        yield _text(0, _HEADING + row * _ROW + 10, result.policy)
    for at, chart in enumerate(_CHARTS):
        yield from _chart(chart, _NAMES + at * (_BARS + _FIGURES), results)


def _chart(chart: _Chart, left: int, results: Sequence[Result]) -> Iterator[str]:
    most = max(chart.measure(run.ours) for result in results for run in result.runs) - chart.origin

    def length(service: Service) -> float:
        return _BARS * (chart.measure(service) - chart.origin) / (most or 1)

    yield _text(left, _HEADING - 8, chart.title, f'fill="{_FAINT}"')
    yield f'<path d="M{left} {_HEADING - 2}v{_ROW * len(results)}" stroke="{_FAINT}" stroke-width="0.5"/>'
    for row, result in enumerate(results):
        top = _HEADING + row * _ROW
        colour = (
            _BASELINE if result.policy in BASELINES else _DEFAULT if result.policy == DEFAULT else _ENGINE
        )
        yield f'<rect x="{left}" y="{top}" width="{length(result.ours):.1f}" height="12" fill="{colour}"/>'
        yield "".join(
            f'<circle cx="{left + length(run.ours):.1f}" cy="{top + 6}" r="1.4"/>' for run in result.runs
        )
        yield _text(left + _BARS + 6, top + 10, chart.label(chart.measure(result.ours)))


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(text)}</text>'
