"""Scans made ready for learning: one axis, lab values, and which rows belong together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nirmill_agent.model import Model
from nirmill_agent.model.checks import covers_of
from nirmill_agent.model.dating import whens_of
from nirmill_agent.model.harvest import When
from nirmill_agent.model.kinds import class_key
from nirmill_drivers.arrays import Floats, Indices, Mask
from nirmill_drivers.audience import note, option
from nirmill_drivers.errors import InputError
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.columns import cells
from nirmill_training.data.samples.numbering import find_repeats, named_samples
from nirmill_training.validation.folds import link, n_groups
from nirmill_training.validation.shapes import least_spread, usable
from nirmill_training.wording import listing


class Suspect(NamedTuple):
    """A calibration row that a person should look at."""

    sample: str
    reason: str
    left_out: bool

    @property
    def notice(self) -> str:
        action = "Left out" if self.left_out else "Kept, but check"
        return f"{action} {self.sample}: {self.reason}."


@dataclass(frozen=True, eq=False)
class Dataset:
    """
    Attributes
    ----------
    scans : as read, for their ids and columns
    lab : (scans, targets), NaN where blank
    rows : each row's position in the set as it was first built
    repeats : the key of each row's physical sample
    groups : rows with the same number never straddle a fold
    """

    scans: Spectra
    wavelengths_nm: Floats
    absorbance: Floats
    targets: tuple[str, ...]
    lab: Floats
    rows: Indices
    repeats: Indices
    groups: Indices

    @classmethod
    def build(
        cls,
        scans: Spectra,
        wavelengths_nm: Floats,
        targets: Sequence[str] = (),
        lab: Floats | None = None,
        group: str | None = None,
        named: Indices | None = None,
        label: str | None = None,
    ) -> Dataset:
        """``named`` has the `named_samples`, where the caller has needed them already.

        Classes may each number their samples from 1, so one id with two ``label`` cells is two.
        """
        absorbance = np.ascontiguousarray(scans.absorbance(wavelengths_nm))
        named = named_samples(scans) if named is None else named
        repeats, groups = find_repeats(scans, named, absorbance, lab, group == "sample")
        if label is not None:
            repeats = link(zip(repeats.tolist(), map(class_key, cells(scans, label)), strict=True))
        if group is not None and group != "sample":
            groups = link(groups.tolist(), [cell or None for cell in cells(scans, group)])
        values = np.empty((len(scans), 0)) if lab is None else lab
        return cls(
            scans,
            wavelengths_nm,
            absorbance,
            tuple(targets),
            values,
            np.arange(len(scans)),
            repeats,
            groups,
        )

    def __len__(self) -> int:
        return len(self.scans)

    @property
    def samples(self) -> Sequence[str]:
        return self.scans.samples

    @property
    def n_samples(self) -> int:
        return n_groups(self.repeats)

    @property
    def simulated(self) -> bool:
        return any(cell.casefold() == "true" for cell in self.scans.columns.get("simulated", ()))

    @property
    def may_check(self) -> Mask:
        """A sample that was analysed for lying near a limit is no fair draw, so checks nothing."""
        marks = self.scans.columns.get("in_doubt", [""] * len(self))
        return np.array([cell.casefold() != "true" for cell in marks], dtype=bool)

    @property
    def instruments(self) -> list[str]:
        """The instruments of the scans; none unless every scan names one."""
        return [] if "" in self.serials else sorted(set(self.serials))

    @cached_property
    def whens(self) -> list[When]:
        return whens_of(self.scans, choose=min)

    def covered_by(self, model: Model) -> list[str]:
        """Name the harvest whose correction the model gives each scan."""
        return [cover.harvest for cover in covers_of(model.kind.checks, self.whens)]

    def run(self, model: Model, *names: str) -> list[NDArray[Any]]:
        """Return outputs of a model's graph, with each scan's harvest and instrument."""
        absorbance = self.on_axis(model.wavelengths_nm).absorbance
        return model.run(absorbance, names, self.covered_by(model), self.serials)

    @property
    def serials(self) -> Sequence[str]:
        """Each scan's instrument, or nothing."""
        return self.scans.columns.get("instrument", [""] * len(self))

    @property
    def usable(self) -> Mask:
        return usable(self.absorbance, least_spread(self.absorbance))

    def take(self, rows: Indices | Mask) -> Dataset:
        return replace(
            self,
            scans=self.scans.take(rows),
            absorbance=self.absorbance[rows],
            lab=self.lab[rows],
            rows=self.rows[rows],
            repeats=self.repeats[rows],
            groups=self.groups[rows],
        )

    def in_time_order(self) -> Dataset:
        # Only ISO times sort as text; any other table is taken to be in order already.
        times = self.scans.columns.get("time", [""])
        return (
            self.take(np.argsort(times, kind="stable"))
            if all(it[4:5] == "-" for it in times)
            else self
        )

    def on_axis(self, wavelengths_nm: Floats) -> Dataset:
        if np.array_equal(wavelengths_nm, self.wavelengths_nm):
            return self
        absorbance = np.ascontiguousarray(self.scans.absorbance(wavelengths_nm))
        return replace(self, wavelengths_nm=wavelengths_nm, absorbance=absorbance)

    def with_lab_values(self) -> Dataset:
        known = np.isfinite(self.lab).any(axis=1)
        if not known.any():
            raise InputError(
                "no_lab_values",
                "{origin}: no scan has a lab value for {targets}; "
                "fill in that column, or give the lab's file with {lab_option}",
                origin=self.scans.origin,
                targets=listing(self.targets),
                lab_option=option("lab"),
            )
        return self.take(np.flatnonzero(known))

    def without_unusable(self) -> tuple[Dataset, list[Suspect]]:
        good = self.usable
        if not good.any():
            raise InputError(
                "no_usable_scan",
                "{origin}: every scan is flat or has missing values; "
                "if only the ends of the spectrum are blank, cut them off with {range_option}",
                origin=self.scans.origin,
                range_option=option("range"),
            )
        reason = "the scan is flat or has missing values"
        dropped = [
            Suspect(self.samples[row], reason, True) for row in np.flatnonzero(~good).tolist()
        ]
        return self.take(good), dropped


def product_scans(scans: Spectra, product: str | None, several: bool = False) -> Spectra:
    """Keep one product's scans, or ``several``, without a station's invalid and check-cell ones."""
    blank = [""] * len(scans)
    status, kind, products = (
        np.array(scans.columns.get(name, blank)) for name in ("status", "kind", "product")
    )
    kept = (status != "invalid") & (kind != "check")
    if not kept.all():
        note(f"Left out {np.sum(~kept)} invalid or check-cell scans.")
    names = sorted(set(products[kept].tolist()) - {""})
    if product is not None:
        kept &= (products == product) | (products == "")
    if (len(names) > 1 and not several) if product is None else product not in names:
        raise InputError(
            "several_products",
            "{origin}: a model is for one product, and the products here are: {names}; "
            "choose one with {product_option}",
            origin=scans.origin,
            names=listing(names) or "not named",
            product_option=option("product"),
        )
    if not kept.any():
        raise InputError(
            "only_check_scans",
            "{origin}: it holds only invalid and check-cell scans",
            origin=scans.origin,
        )
    return scans if kept.all() else scans.take(kept)
