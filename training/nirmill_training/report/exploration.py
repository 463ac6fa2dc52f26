"""The page of ``explore``. It holds numbers, from which ``explore.js`` draws the plots."""

import base64
import hashlib
from importlib.resources import files
from pathlib import PurePath
from typing import Any

import numpy as np

from nirmill_drivers.arrays import Floats
from nirmill_training.maintenance.exploration import COVERAGE, Survey
from nirmill_training.report.page import render
from nirmill_training.wording import listing

# Of one plot's spectra, at a byte each. Beyond it, neighbouring channels share a point.
_MOST_VALUES = 1_500_000
_FEWEST_POINTS = 40
_MOST_HISTOGRAMS = 12


def exploration_page(survey: Survey, colour: str | None) -> str:
    data, pca, placed = survey.data, survey.components, survey.placement
    script = (files("nirmill_training.report") / "templates/explore.js").read_text("utf-8")
    columns, kept_nm = survey.columns, survey.recipe.kept(data.wavelengths_nm)
    spectra = {
        "raw": _spectra(data.wavelengths_nm, data.absorbance),
        "treated": _spectra(kept_nm, survey.treated),
    }
    values = {
        # A list, since JavaScript reorders an object's keys and gives some of them a meaning.
        "columns": [
            [name, _plain(it) if isinstance(it, np.ndarray) else it] for name, it in columns.items()
        ],
        "colour": colour,
        "repeats": data.repeats.tolist(),
        "spectra": spectra,
        "nm": _plain(kept_nm),
        "loadings": pca and _plain(pca.loadings.T),
    }
    if placed:
        spectra["deviations"] = _spectra(placed.model.wavelengths_nm, placed.deviations)
        values["model"] = {
            "nm": _plain(placed.model.wavelengths_nm),
            "mean": _plain(placed.mean),
            "spread": _plain(placed.spread),
            "neighbours": _plain(None if placed.neighbours is None else placed.neighbours.T),
        }
    # By identity, since a column is renamed if its name is taken.
    lab = set(map(id, survey.lab.values()))
    return render(
        "explore.html",
        f"Exploration of {PurePath(data.scans.origin).name}",
        placed.model.id if placed else "",
        data=data,
        survey=survey,
        left_out=listing(survey.left_out, 200),
        values=values,
        coverage=COVERAGE,
        lab=[name for name, it in columns.items() if id(it) in lab][:_MOST_HISTOGRAMS],
        repeats=_repeats(survey),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _repeats(survey: Survey) -> dict[str, float] | None:
    if not (is_repeated := np.isfinite(survey.scatter)).any():
        return None
    return {
        "samples": len(set(survey.data.repeats[is_repeated])),
        "within": float(np.sqrt(np.nanmean(survey.scatter**2))),
        "overall": float(np.sqrt(survey.treated.var(axis=0, ddof=1).mean())),
    }


def _plain(values: Floats | None) -> Any:
    """Keep six digits. JSON has no NaN."""
    if values is None or values.ndim > 1:
        return None if values is None else list(map(_plain, values))
    return [float(f"{it:.6g}") if abs(it) < np.inf else None for it in values.tolist()]


def _spectra(wavelengths_nm: Floats, values: Floats) -> dict[str, Any]:
    """Give each value as a byte, between the lowest and the highest at its wavelength."""
    values, (n, channels) = np.nan_to_num(values, posinf=0, neginf=0), values.shape
    if (step := min(-(-values.size // _MOST_VALUES), channels // _FEWEST_POINTS)) > 1:
        # Of each few channels, the one that stands out is kept, so that no spike is lost.
        bins = np.minimum(np.arange(0, channels, step)[:, None] + np.arange(step), channels - 1)
        mean = values.mean(axis=0)
        off = (values - mean)[:, bins]
        farthest = np.abs(off - off.mean(axis=2, keepdims=True)).argmax(axis=2)
        values = mean[bins].mean(axis=1) + off[np.arange(n)[:, None], range(len(bins)), farthest]
        wavelengths_nm = wavelengths_nm[bins].mean(axis=1)
    low, high = values.min(axis=0), values.max(axis=0)
    levels = np.rint(255 * (values - low) / np.where(high > low, high - low, 1)).astype(np.uint8)
    return {
        "nm": _plain(wavelengths_nm),
        "low": _plain(low),
        "high": _plain(high),
        "levels": base64.b64encode(levels.tobytes()).decode(),
    }
