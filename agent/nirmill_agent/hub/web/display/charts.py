"""Spectra and pasting curves. The browser's charts.js hands each ``spec`` to uPlot."""

import math
from typing import Any, NamedTuple

from nirmill_agent.hub.web.display.language import _
from nirmill_agent.protocol.results import Result, Spectrum

# Typical times of a rice flour run in a rapid visco analyser. The models predict only viscosities.
_RUN_MINUTES = (0, 2.5, 3.3, 5.7, 8.3, 12.0, 12.5)
_PASTING = ("peak", "trough", "final")
# Where a typical curve stands at the onset of pasting, and just before its end.
_ONSET_OF_PEAK = 0.06
_LATE_OF_FINAL = 0.99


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
