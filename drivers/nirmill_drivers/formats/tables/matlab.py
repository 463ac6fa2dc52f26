"""MATLAB files up to version 7, through scipy. Their variables are laid out as a table."""

import io
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, starmap
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.io import loadmat, whosmat

from nirmill_drivers.audience import option
from nirmill_drivers.formats.hints import listed
from nirmill_drivers.formats.meaning.block import Block
from nirmill_drivers.formats.source import Source
from nirmill_drivers.formats.tables.sheet import Row, Sheet
from nirmill_drivers.formats.tables.spectra.axis import LEAST_SURE_POINTS, find_axis
from nirmill_drivers.formats.tables.spectra.ends import MOST_LAB_COLUMNS
from nirmill_drivers.formats.tables.spectra.layout import holds_spectra
from nirmill_drivers.formats.tables.spectra.scans import read_scans

Arrays: TypeAlias = Mapping[str, NDArray[Any]]


def read(source: Source) -> Iterator[Block]:
    arrays = _load(source)
    named = listed(source.hints.variables)
    name, *axes = chosen = _spectra_and_axis(source, arrays, named)
    scans = np.atleast_2d(arrays[name])
    if axes and scans.shape[0] != scans.shape[1]:
        scans = scans if scans.shape[1] == len(arrays[axes[0]]) else scans.T
    elif holds_spectra(scans[:150, :150].T):
        scans = scans.T
    columns: dict[str, list[Any]] = {}
    for other in (it for it in named or arrays if it not in chosen):
        if not (own := _columns(other, arrays[other], len(scans))) and named:
            raise source.error(
                "variable_too_short",
                "{other!r} has no value for each of the {n_scans} scans",
                other=other,
                n_scans=len(scans),
            )
        columns |= own
    points = arrays[axes[0]].tolist() if axes else list(range(1, scans.shape[1] + 1))
    if (axis := find_axis([""] * len(columns) + points)) is None:
        raise source.error(
            "variable_no_spectrum",
            "{name!r} is no spectrum; choose another with {variables_option}",
            name=name,
            variables_option=option("variables"),
        )
    lines = ([*it, *scan.tolist()] for *it, scan in zip(*columns.values(), scans, strict=True))
    sheet = Sheet(source, starmap(Row, enumerate(chain([[*columns, *points]], lines))))
    yield from (it.remark(f"the variable {name!r}") for it in read_scans(sheet, 0, axis, []))


def _load(source: Source) -> Arrays:
    if source.data.startswith(b"MATLAB 7.3"):
        raise source.error("matlab_too_new", "this is MATLAB's version 7.3; save it again with -v7")
    size = sum(math.prod(shape) for _, shape, _ in whosmat(io.BytesIO(source.data)))
    source.check_size(1 + size // 1000, 1000)
    variables = loadmat(io.BytesIO(source.data)).items()
    return dict(part for name, it in variables if name[0] != "_" for part in _flat(name, it))


def _flat(name: str, value: Any) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield the numbers and texts in a variable, under names such as ``corn.data``."""
    array = np.asarray(value)
    if array.dtype.names and array.size == 1:
        for field in array.dtype.names:
            yield from _flat(f"{name}.{field}", array[field].flat[0])
    elif array.dtype.kind == "O":
        parts = [part for at, it in enumerate(array.flat, 1) for part in _flat(f"{name}.{at}", it)]
        is_list = len(parts) == array.size > 1 and all(it.size == 1 for _, it in parts)
        yield from [(name, np.concatenate([it for _, it in parts]))] if is_list else parts
    elif array.dtype.kind in "fiuU" and array.size and array.squeeze().ndim <= 2:
        yield name, np.atleast_1d(array.squeeze())


def _spectra_and_axis(source: Source, arrays: Arrays, named: Sequence[str]) -> list[str]:
    """Return the name of the spectra, and that of their axis if the file has one; or ask."""
    numeric = {name: it for name, it in arrays.items() if it.dtype.kind != "U"}
    axes = list(filter(lambda name: _is_axis(numeric[name]), numeric))
    fitting = {
        name: [axis for axis in axes if axis != name and len(numeric[axis]) in it.shape]
        for name, it in numeric.items()
    }
    tables = [name for name, it in numeric.items() if it.ndim == 2 and it.size > LEAST_SURE_POINTS]
    names = named[:1] or [name for name in tables if fitting[name]] or tables
    own = fitting.get(names[0], []) if names else []
    own = [axis for axis in own if axis in named] or own
    if len(names) == 1 and names[0] in numeric and len(own) < 2 and arrays.keys() >= set(named):
        return [*names, *own]
    shapes = [f"{name} ({'x'.join(map(str, it.shape))})" for name, it in arrays.items()]
    example = max(tables, key=lambda name: arrays[name].size, default="X")
    example = ",".join([example, *fitting.get(example, [])[:1]])
    raise source.error(
        "variables_unclear",
        "its variables are {shapes}; name the spectra, then their axis, ids and lab values, as "
        "in {variables_option}",
        shapes=", ".join(shapes[:40]) or "of no use",
        variables_option=option("variables", example),
    )


def _is_axis(array: NDArray[Any]) -> bool:
    axis = find_axis(array.tolist()) if array.ndim == 1 else None
    return bool(
        axis and axis.is_regular and not axis.is_channels and len(axis.values) == len(array)
    )


def _columns(name: str, array: NDArray[Any], n_scans: int) -> dict[str, list[Any]]:
    """Return a variable's values for each scan: as ``y``, or as ``y1``, ``y2`` and so on."""
    columns = np.atleast_2d(array.T if len(array) == n_scans else array)
    if columns.shape[1] != n_scans or len(columns) > MOST_LAB_COLUMNS:
        return {}
    return {
        f"{name}{at}" if len(columns) > 1 else name: ["" if it != it else it for it in cells]
        for at, cells in enumerate(columns.tolist(), 1)
    }
