"""What all reports share: the templates, and figures as images inside the page."""

import base64
import io
import warnings
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any, ParamSpec

import matplotlib
import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nirmill_drivers.arrays import Floats, Indices
from nirmill_drivers.audience import option
from nirmill_training.wording import figure, percent

if TYPE_CHECKING:
    from nirmill_training.estimators.recipes import Recipe

BLUE, ORANGE, GREY, INK = "#1f6fb2", "#d9730d", "#9aa3ad", "#1d2733"
_STYLE: Any = {
    "font.size": 9,
    "font.family": "sans-serif",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "legend.frameon": False,
    # Column names are text, even with a dollar sign, and the browser has fonts for all scripts.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "nirmill",
}
_SPECTRA_DRAWN = 20
_POINTS_DRAWN = 1000

Arguments = ParamSpec("Arguments")


def render(template: str, name: str, model_id: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("nirmill_training.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(figure=figure, percent=percent)
    environment.globals.update(option=option)
    return environment.get_template(template).render(name=name, model_id=model_id, **values)


def image(draw: Callable[Arguments, Figure]) -> Callable[Arguments, str]:
    """Make a function that draws a figure return it as the address of an embedded SVG image."""

    @wraps(draw)
    def encoded(*arguments: Arguments.args, **options: Arguments.kwargs) -> str:
        buffer = io.BytesIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            draw(*arguments, **options).savefig(buffer, format="svg", metadata={"Date": None})
        return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"

    return encoded


def panels(n: int, height: float = 3.2) -> tuple[Figure, list[Axes]]:
    # Fixed margins: a layout engine would draw every figure twice.
    page = Figure(figsize=(9, height))
    margins = {"left": 0.08, "right": 0.98, "bottom": 0.5 / height, "top": 1 - 0.35 / height}
    return page, list(page.subplots(1, n, squeeze=False, gridspec_kw=margins | {"wspace": 0.25})[0])


def small_plot(title: str, xlabel: str, ylabel: str) -> tuple[Figure, Axes]:
    """Return one plot that is still readable at a phone's width. Its legend goes below it."""
    page = Figure(figsize=(4.3, 3.5))
    plot = page.add_axes((0.16, 0.26, 0.81, 0.65))
    plot.set(title=title, xlabel=xlabel, ylabel=ylabel)
    return page, plot


def with_legend(page: Figure) -> Figure:
    page.legend(loc="lower center", ncols=2, columnspacing=1, handletextpad=0.5, borderaxespad=0)
    return page


def thinned(n: int, most: int = _POINTS_DRAWN) -> Indices:
    """Return evenly spread rows, few enough to keep the file small."""
    return np.linspace(0, n - 1, min(n, most)).astype(np.intp)


def spectra_figure(wavelengths_nm: Floats, absorbance: Floats, recipe: "Recipe") -> list[str]:
    """Draw some spectra before and after preprocessing."""
    shown = absorbance[thinned(len(absorbance), _SPECTRA_DRAWN)]
    treated = recipe.kept(wavelengths_nm), recipe.apply(shown)
    return [
        _spectra("As scanned", "Absorbance", wavelengths_nm, shown),
        _spectra(f"After {recipe.text}", "Preprocessed value", *treated),
    ]


@image
def _spectra(title: str, quantity: str, wavelengths_nm: Floats, values: Floats) -> Figure:
    page, plot = small_plot(title, "Wavelength (nm)", quantity)
    lines = plot.plot(wavelengths_nm, values.T, color=BLUE, alpha=0.4, linewidth=0.7)
    lines[0].set_label(f"Each line is one of {len(lines)} scans")
    plot.ticklabel_format(axis="y", scilimits=(-2, 4))
    return with_legend(page)
