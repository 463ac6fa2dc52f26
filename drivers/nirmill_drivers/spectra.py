"""Scans on one axis, with their sample ids and whatever else their file said about them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

import numpy as np

from nirmill_drivers.arrays import Floats, Indices, Mask, median
from nirmill_drivers.errors import InputError, RangeError
from nirmill_drivers.problems import Problem

# Files print one axis with different numbers of digits; this is far below any resolution.
AXIS_TOLERANCE_NM = 0.02


class AxisUnit(StrEnum):
    NM = "nm"
    WAVENUMBER = "cm-1"


class Quantity(StrEnum):
    ABSORBANCE = "absorbance"
    REFLECTANCE = "reflectance"
    REFLECTANCE_PERCENT = "reflectance-percent"
    TRANSMITTANCE = "transmittance"
    TRANSMITTANCE_PERCENT = "transmittance-percent"
    KUBELKA_MUNK = "kubelka-munk"


@dataclass(frozen=True, eq=False)
class Spectra:
    """Scans as their source gave them. The axis may run either way and be uneven.

    Attributes
    ----------
    values : (scans, channels)
    axis : (channels,), in ``unit``
    samples : one id per scan; repeat scans share it
    columns : the other cells of each scan, as text
    origin : where the scans came from, for messages

    Examples
    --------
    >>> Spectra(absorbance, wavelengths_nm, ["A", "B"], columns={"protein": ["11.2", "12.9"]})
    """

    values: Floats
    axis: Floats
    samples: Sequence[str]
    unit: AxisUnit = AxisUnit.NM
    quantity: Quantity = Quantity.ABSORBANCE
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)
    origin: str = "spectra"

    def __post_init__(self) -> None:
        # A Python caller may give lists, pandas objects and plain strings.
        try:
            for name in ("values", "axis"):
                object.__setattr__(self, name, np.asarray(getattr(self, name), dtype=np.float64))
            object.__setattr__(self, "unit", AxisUnit(self.unit))
            object.__setattr__(self, "quantity", Quantity(self.quantity))
            shape = (len(self.samples), len(self.axis))
        except (TypeError, ValueError) as error:
            raise InputError(
                "bad_spectra_arguments",
                "{origin}: {error}; give values as (scans, channels), an axis as (channels,), "
                "and a list of sample ids",
                origin=self.origin,
                error=error,
            ) from None
        if self.values.shape != shape or self.axis.ndim != 1:
            raise InputError(
                "spectra_shapes_differ",
                "{origin}: values have shape {shape}, but there are {n_samples} sample ids and "
                "{n_axis} axis points",
                origin=self.origin,
                shape=self.values.shape,
                n_samples=len(self.samples),
                n_axis=len(self.axis),
            )
        if not (np.isfinite(self.axis) & (self.axis > 0)).all():
            raise InputError(
                "spectra_axis_not_positive",
                "{origin}: the axis must hold positive numbers",
                origin=self.origin,
            )
        points, counts = np.unique(self.axis, return_counts=True)
        if (counts > 1).any():
            raise InputError(
                "spectra_point_twice",
                "{origin}: {point:g} {unit} appears twice in the axis; remove one of the two",
                origin=self.origin,
                point=points[counts > 1][0],
                unit=self.unit,
            )

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def wavelengths_nm(self) -> Floats:
        """The axis in nm, ascending."""
        return np.sort(self._axis_nm())

    def absorbance(self, wavelengths_nm: Floats | None = None) -> Floats:
        """Return log10(1/R) or log10(1/T) on ``wavelengths_nm`` (default: the own axis).

        A point with no light becomes non-finite, which makes its scan invalid.
        """
        order = np.argsort(self._axis_nm())
        ascending = self.values if (np.diff(order) == 1).all() else self.values[:, order]
        absorbance = _to_absorbance(ascending, self.quantity)
        if wavelengths_nm is None:
            return absorbance
        wanted = np.asarray(wavelengths_nm)
        is_axis = wanted.ndim == 1 and wanted.size and wanted.dtype.kind in "iuf"
        if not is_axis or not np.isfinite(wanted).all() or (wanted[1:] < wanted[:-1]).any():
            raise InputError(
                "bad_target_axis", "the wavelengths to resample to must be a list of ascending nm"
            )
        try:
            return resample(self.wavelengths_nm, absorbance, wanted)
        except RangeError as error:
            raise RangeError(Problem.at(self.origin, error)) from None

    def take(self, rows: Indices | Mask | Sequence[int]) -> Spectra:
        """Return the chosen scans, in the order given."""
        try:
            chosen = np.arange(len(self))[rows].reshape(-1).tolist()
        except IndexError as error:
            raise InputError(
                "bad_rows",
                "{origin}: {error}; give row numbers or a mask",
                origin=self.origin,
                error=error,
            ) from None
        return replace(
            self,
            values=self.values[chosen],
            samples=[self.samples[row] for row in chosen],
            columns={name: [cells[row] for row in chosen] for name, cells in self.columns.items()},
        )

    def _axis_nm(self) -> Floats:
        return self.axis if self.unit is AxisUnit.NM else 1e7 / self.axis


def _to_absorbance(values: Floats, quantity: Quantity) -> Floats:
    if quantity is Quantity.ABSORBANCE:
        return values
    with np.errstate(divide="ignore", invalid="ignore"):
        if quantity is Quantity.KUBELKA_MUNK:
            # The root of F = (1 - R)^2 / 2R that lies below 1, written as 1/R.
            return np.log10(1 + values + np.sqrt(values * (values + 2)))
        percent = quantity in (Quantity.REFLECTANCE_PERCENT, Quantity.TRANSMITTANCE_PERCENT)
        return -np.log10(values / 100 if percent else values)


def require_cover(have_nm: Floats, need_nm: Floats) -> None:
    """Raise `RangeError` unless the ascending axis ``have_nm`` spans ``need_nm``."""
    if have_nm[0] > need_nm[0] + AXIS_TOLERANCE_NM or have_nm[-1] < need_nm[-1] - AXIS_TOLERANCE_NM:
        raise RangeError(
            "range_not_covered",
            "the scans cover {have_from_nm:.6g}-{have_to_nm:.6g} nm, but "
            "{need_from_nm:.6g}-{need_to_nm:.6g} nm is needed; "
            "use an instrument with that range, or retrain on a narrower range",
            have_from_nm=have_nm[0],
            have_to_nm=have_nm[-1],
            need_from_nm=need_nm[0],
            need_to_nm=need_nm[-1],
        )


def resample(from_nm: Floats, absorbance: Floats, to_nm: Floats) -> Floats:
    """Interpolate (scans, channels) linearly between two ascending axes; never extrapolate."""
    if len(from_nm) == len(to_nm) and np.abs(from_nm - to_nm).max() <= AXIS_TOLERANCE_NM:
        return absorbance
    require_cover(from_nm, to_nm)
    right = np.searchsorted(from_nm, to_nm).clip(1, len(from_nm) - 1)
    left = right - 1
    step = from_nm[right] - from_nm[left]
    # A hole in the axis is as blind as a short one.
    widest = max(10 * median(np.diff(from_nm)), 25.0)
    inside = np.minimum(to_nm - from_nm[left], from_nm[right] - to_nm) > AXIS_TOLERANCE_NM
    if (holes := np.flatnonzero(inside & (step > widest))).size:
        raise RangeError(
            "gap_in_spectrum",
            "the scans have no points between {gap_from_nm:.6g} and {gap_to_nm:.6g} nm; "
            "export the whole spectrum, or retrain on a narrower range",
            gap_from_nm=from_nm[left[holes[0]]],
            gap_to_nm=from_nm[right[holes[0]]],
        )
    weight = (to_nm - from_nm[left]) / step
    # A point that is on the grid must not pick up a NaN from its neighbour.
    nearest = np.where(weight < 0.5, left, right)
    left, right = np.where(inside, left, nearest), np.where(inside, right, nearest)
    with np.errstate(invalid="ignore"):
        rise: Floats = (absorbance[:, right] - absorbance[:, left]) * weight
        return absorbance[:, left] + rise
