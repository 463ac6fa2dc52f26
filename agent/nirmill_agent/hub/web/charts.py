"""What the charts show. The browser's charts.js hands it to uPlot."""

import math
from collections.abc import Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from nirmill_agent.hub.web import wording
from nirmill_agent.protocol.results import Measurement, Result, Spectrum

TREND_LENGTH = 60
_MAX_TRENDS = 12
# Typical times of a rice flour run in a rapid visco analyser. The models predict only viscosities.
_RUN_MINUTES = (0, 2.5, 3.3, 5.7, 8.3, 12.0, 12.5)
_PASTING = ("peak", "trough", "final")


class Chart(NamedTuple):
    title: str
    note: str
    #: Empty where the scan gives nothing to draw; the chart keeps its place on the page.
    spec: dict[str, Any]


def trends(newest_first: Sequence[Result], at_most: int = _MAX_TRENDS) -> list[Chart]:
    """A chart for each value and verdict of the latest result, over its product's last samples."""
    if not newest_first:
        return []
    latest = newest_first[0]
    results = [r for r in newest_first if r["product"] == latest["product"]][:TREND_LENGTH][::-1]
    labels = [[wording.local_time(r["time"]), r["sample"] or ""] for r in results]
    charts = chain(
        (_score_trend(name, results) for name in latest["authenticity"]),
        (_value_trend(name, part, results) for name, part in latest["values"].items()),
    )
    return [c._replace(spec=c.spec | {"labels": labels}) for c in islice(charts, at_most)]


def spectrum(scan: Spectrum | None) -> list[Chart]:
    if scan is None or all(value is None or math.isnan(value) for value in scan["absorbance"]):
        return [Chart("Spectrum", "absorbance", {})]
    spec = {
        "kind": "spectrum",
        "x": [round(nm, 2) for nm in scan["wavelengths_nm"]],
        "value": [None if value is None else round(value, 5) for value in scan["absorbance"]],
    }
    return [Chart("Spectrum", "absorbance", spec)]


def pasting(result: Result | None) -> list[Chart]:
    """A curve through peak, trough and final viscosity, where all three can be trusted."""
    if result is None or not all(name in result["values"] for name in _PASTING):
        return []
    parts = [result["values"][name] for name in _PASTING]
    note = f"{parts[0]['unit'] or ''}; drawn through three predicted values, not measured"
    spec: dict[str, Any] = {}
    if result["status"] == "ok":
        spec = {"kind": "pasting", "x": _RUN_MINUTES}
        for line, (peak, trough, final) in _lines(parts).items():
            spec[line] = [0, 0, (peak or 0) * 0.06, peak, trough, (final or 0) * 0.99, final]
        peak, trough, final = _lines(parts)["value"]
        spec["marks"] = [None, None, None, peak, trough, None, final]
    return [Chart("Pasting sketch", note.removeprefix("; "), spec)]


def _value_trend(name: str, latest: Measurement, results: list[Result]) -> Chart:
    # A model that gave the target in another unit has no place on this axis.
    found = [result["values"].get(name) for result in results]
    parts = [part if part and part["unit"] == latest["unit"] else None for part in found]
    spec: dict[str, Any] = {"kind": "trend", **_lines([_trusted(part) for part in parts])}
    spec["doubtful"] = [part["value"] if part and not _trusted(part) else None for part in parts]
    spec["limits"] = wording.bounds_of(latest["limit"]) if "limit" in latest else {}
    return Chart(f"{wording.title(name)} trend", latest["unit"] or "", spec)


def _score_trend(name: str, results: list[Result]) -> Chart:
    parts = [result["authenticity"].get(name) for result in results]
    scores = [part["score"] if part else None for part in parts]
    spec = {"kind": "trend", "value": scores, "limits": {"max": 1}}
    return Chart(f"{name} trend", "score; above 1 is suspect", spec)


def _trusted(part: Measurement | None) -> Measurement | None:
    return part if part and part["status"] == "ok" else None


def _lines(parts: Sequence[Measurement | None]) -> dict[str, list[float | None]]:
    return {
        "value": [part["value"] if part else None for part in parts],
        "low": [part["low"] if part else None for part in parts],
        "high": [part["high"] if part else None for part in parts],
    }
