"""Spectra, pasting curves and trends. The browser's scripts hand each ``spec`` to uPlot."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from nirmill_agent.hub.web.display.language import _
from nirmill_agent.hub.web.display.text import figure, title
from nirmill_agent.hub.web.display.wording import basis_of, bounds_of, verdict_tone
from nirmill_agent.protocol.results import (
    Bounds,
    Decision,
    Measurement,
    Result,
    Spectrum,
    scanned_values,
)
from nirmill_agent.protocol.wire import parse_time
from nirmill_agent.records.rows import Row

# Typical times of a rice flour run in a rapid visco analyser. The models predict only viscosities.
_RUN_MINUTES = (0, 2.5, 3.3, 5.7, 8.3, 12.0, 12.5)
_PASTING = ("peak", "trough", "final")
# Where a typical curve stands at the onset of pasting, and just before its end.
_ONSET_OF_PEAK = 0.06
_LATE_OF_FINAL = 0.99
SPANS_S = {"hour": 3600, "shift": 8 * 3600, "day": 24 * 3600, "month": 30 * 24 * 3600}
MAX_CHARTS = 12
# The line breaks where results are this many usual intervals apart: at two missed scans.
_GAP_INTERVALS = 2.4
# A long trend is thinned to this many steps of time, about as many as a chart has room for.
_STEPS = 240


class Chart(NamedTuple):
    title: str
    note: str
    #: Empty where there is nothing to draw; the chart keeps its place on the page.
    spec: dict[str, Any]


def spectrum(scan: Spectrum | None) -> list[Chart]:
    if scan is None or all(value is None or math.isnan(value) for value in scan["absorbance"]):
        return [Chart(_("Spectrum"), _("absorbance"), {})]
    spec = {
        "kind": "spectrum",
        "x": [round(nm, 2) for nm in scan["wavelengths_nm"]],
        "value": [None if value is None else round(value, 5) for value in scan["absorbance"]],
    }
    return [Chart(_("Spectrum"), _("absorbance"), spec)]


def pasting(result: Result | None) -> list[Chart]:
    """A curve through peak, trough and final viscosity, where all three can be trusted."""
    if result is None or not all(name in result["values"] for name in _PASTING):
        return []
    parts = [result["values"][name] for name in _PASTING]
    note = "; ".join(
        [parts[0]["unit"] or "", _("drawn through three predicted values, not measured")]
    )
    spec: dict[str, Any] = {}
    if result["status"] == "ok":
        spec = {"kind": "pasting", "x": _RUN_MINUTES}
        for line in ("low", "high", "value"):
            peak, trough, final = (part[line] or 0 for part in parts)
            spec[line] = [0, 0, peak * _ONSET_OF_PEAK, peak, trough, final * _LATE_OF_FINAL, final]
        spec["marks"] = [None, None, None, peak, trough, None, final]
    return [Chart(_("Pasting sketch"), note.removeprefix("; "), spec)]


class Window(NamedTuple):
    """Unix times. Results may have been thinned to the extremes of each ``step_s``."""

    start: float
    end: float
    step_s: float = 0


class _Point(NamedTuple):
    """A result's value, under the limits that held at its time."""

    mark: Decision
    value: float | None
    low: float | None = None
    high: float | None = None
    least: float | None = None
    most: float | None = None
    grades: Mapping[str, Bounds] | None = None


def unix_time(result: Result) -> float:
    return parse_time(result["time"]).timestamp()


def trends(
    latest: Result, rows: Sequence[Row], window: Window, at_most: int = MAX_CHARTS
) -> list[Chart]:
    """A chart of ``rows`` for each value and authenticity score of the ``latest`` result."""
    timed = sorted(((unix_time(row.message), row) for row in rows), key=lambda pair: pair[0])
    times = [time for time, _row in timed]
    usual_s = statistics.median([later - earlier for earlier, later in pairwise(times)] or [0])
    step_s = (window.end - window.start) / _STEPS if len(rows) > 2 * _STEPS else 0
    shared = {
        "kind": "trend",
        "range": [window.start, window.end],
        # Thinning can leave two steps between points where no scan was missed.
        "gap_s": max(2 * (window.step_s + step_s), _GAP_INTERVALS * usual_s),
        "offset_s": _utc_offsets(times, window),
    }
    charts = []
    for name, note, point_of in _series(latest)[:at_most]:
        points = [point_of(row.message) for _time, row in timed]
        kept = _extremes(times, points, step_s) if step_s else range(len(points))
        spec = shared | {
            "x": [times[index] for index in kept],
            "ids": [timed[index][1].id for index in kept],
            "samples": [timed[index][1].sample for index in kept],
            "mark": [points[index].mark for index in kept],
        }
        spec["grades"] = _grade_lines(times, points, window)
        for field in ("value", "low", "high", "least", "most"):
            spec[field] = [_short(getattr(points[index], field)) for index in kept]
        charts.append(Chart(_("{name} trend", name=name), note, spec if points else {}))
    return charts


def _grade_lines(times: list[float], points: list[_Point], window: Window) -> list[dict[str, Any]]:
    """Each grade's limits, over the stretches of time in which they held."""
    graded = ((time, it.grades) for time, it in zip(times, points, strict=True) if it.grades)
    stretches = [(next(run)[0], grades) for grades, run in groupby(graded, lambda pair: pair[1])]
    edges = [*times[:1], *(time for time, _grades in stretches[1:]), window.end]
    return [
        {
            "name": f"{name} {'≥' if end == 'min' else '≤'} {figure(bound, 'g')}",
            "value": bound,
            "range": span,
        }
        for (_time, grades), span in zip(stretches, pairwise(edges), strict=False)
        for name, limit in grades.items()
        for end, bound in bounds_of(limit).items()
    ]


def _extremes(times: list[float], points: list[_Point], step_s: float) -> list[int]:
    """The indices of the newest point, and of each step's lowest and highest of each mark."""
    groups: dict[tuple[float, Decision], list[tuple[float, int]]] = {}
    for index, (time, point) in enumerate(zip(times, points, strict=True)):
        groups.setdefault((time // step_s, point.mark), []).append((point.value or 0, index))
    ends = {end(group)[1] for group in groups.values() for end in (min, max)}
    return sorted(ends | {len(points) - 1})


def _series(latest: Result) -> list[tuple[str, str, Callable[[Result], _Point]]]:
    scores: list[Any] = [
        (name, _("score; above 1 is suspect"), partial(_score, name))
        for name in latest["authenticity"]
    ]
    values = [
        (
            title(name),
            ", ".join(filter(None, (part["unit"], basis_of(part)))),
            partial(_value, name, _scale(part)),
        )
        for name, part in scanned_values(latest).items()
    ]
    return scores + values


def _scale(part: Measurement) -> object:
    return part["unit"], part.get("moisture_basis")


def _value(name: str, scale: object, result: Result) -> _Point:
    part = result["values"].get(name)
    # A model that gave the value in another unit or basis has no place on this axis.
    if part is None or _scale(part) != scale:
        return _Point("invalid" if result["status"] == "invalid" else "measured", None)
    limit = part.get("limit")
    ends = (limit.get("min"), limit.get("max")) if limit else (None, None)
    if result["status"] != "ok":
        return _Point(result["status"], part["value"], None, None, *ends)
    mark: Decision = limit["outcome"] if limit else "measured"
    # Of a lot's probes, the one that closes it has the grades' limits.
    average = result["lot"].get("average") if "lot" in result else None
    grades = (average["values"].get(name, part) if average else part).get("grades")
    return _Point(mark, part["value"], part["low"], part["high"], *ends, grades)


def _score(name: str, result: Result) -> _Point:
    part = result["authenticity"].get(name)
    if part is None:
        return _Point("measured", None)
    mark = verdict_tone(part) if result["status"] == "ok" else result["status"]
    return _Point(mark, part["score"], most=1)


def _short(number: float | None) -> float | None:
    return None if number is None else float(f"{number:.5g}")


def _utc_offsets(times: list[float], window: Window) -> list[tuple[float, float]]:
    """From which time on each offset of the hub's zone holds, for a browser in any zone."""

    def offset_s(time: float) -> float:
        offset = datetime.fromtimestamp(time, UTC).astimezone().utcoffset()
        return offset.total_seconds() if offset else 0

    first, last = offset_s(window.start), offset_s(window.end)
    if first == last:
        return [(window.start, first)]
    change = next((time for time in times if offset_s(time) == last), window.end)
    return [(window.start, first), (change, last)]
