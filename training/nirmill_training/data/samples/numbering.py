"""Gives each scan the key of its physical sample. Nothing else decides what is one sample."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from datetime import date
from typing import NamedTuple

import numpy as np

from nirmill_agent.model.dating import dates_of, harvests_of
from nirmill_agent.model.harvest import harvest_columns, year_in
from nirmill_drivers.arrays import Floats, Indices
from nirmill_drivers.audience import note
from nirmill_drivers.formats import Table
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.columns import cells, cells_about
from nirmill_training.data.samples.lookalikes import find_lookalikes
from nirmill_training.validation.folds import connected, link, n_groups
from nirmill_training.validation.metrics import group_means
from nirmill_training.validation.shapes import least_spread, shapes, usable
from nirmill_training.wording import listing

# Longer than a lab takes, and shorter than the time from one harvest to the next.
_SAME_SAMPLE_DAYS = 180
# A northern harvest is milled until the next summer.
_LAST_MONTH_OF_A_HARVEST = 6
# Instruments number their scans as in S1_1, and people as in S1-1, S1 (2), S1 rep2 or S1b.
_NUMBER_SUFFIX = re.compile(r"(?<=.)_\d+$")
_OTHER_SUFFIX = re.compile(
    r"(?<=[^\W_])(?:[-./# ]+\d\d?| ?\(\d\d?\)|[-_ ]?(?:rep|scan)[-_ ]?\d\d?|(?<=\d)[-_ ]?[a-e])$",
    re.IGNORECASE,
)
# A stem with more lab values than this numbers a series of samples, not repeats.
_MOST_VALUES_PER_STEM = 5
# Without lab values: this many stems or fewer may name batches, and a doubtful suffix may number
# this many repeats.
_MOST_SERIES, _MOST_UNPROVEN_REPEATS = 4, 4


class Occasion(NamedTuple):
    """Where and when a row belongs, which tells the samples of a reused id apart.

    Attributes
    ----------
    days : those that its date could mean, as 01/02/27 means either of two
    year : of its date, even if the day is unknown
    harvest : from a column named year, harvest or season
    is_crop_year : whether that column plainly names the crop, which is scanned into the next year
    """

    site: str = ""
    days: tuple[date, ...] = ()
    year: int | None = None
    harvest: str = ""
    is_crop_year: bool = False

    def fits(self, other: "Occasion") -> bool:
        if self.site and other.site and self.site != other.site:
            return False
        if self.days and other.days:
            apart = min(abs((mine - its).days) for mine in self.days for its in other.days)
            return apart <= _SAME_SAMPLE_DAYS
        if self.year and other.year:
            return self.year == other.year
        clues = [self._was_milled(other), other._was_milled(self)]
        if self.harvest and other.harvest:
            clues.append(len({year_in(it) or it for it in (self.harvest, other.harvest)}) == 1)
        return True in clues or False not in clues

    def _was_milled(self, dated: "Occasion") -> bool | None:
        """Whether this row's harvest was in the mill on the other's date; None if unknown."""
        if not (dated.year and (harvested := year_in(self.harvest))):
            return None
        is_early = not dated.days or min(dated.days).month <= _LAST_MONTH_OF_A_HARVEST
        return dated.year - harvested in (0, int(self.is_crop_year and is_early))


def occasions(table: Spectra | Table, date_column: str | None = None) -> list[Occasion]:
    """Describe each row. ``date_column`` is the user's choice; ``none`` ignores dates and years."""
    sites = [re.sub(r"[\W_]", "", site.casefold()) for site in cells_about(table, "site")]
    if date_column == "none":
        return list(map(Occasion, sites))
    dates = dates_of(table, cells(table, date_column) if date_column else None)
    is_crop_year = any(it.strip().casefold() != "year" for it in harvest_columns(table.columns))
    return [
        Occasion(site, *dated, harvest, is_crop_year)
        for site, dated, harvest in zip(sites, dates, harvests_of(table), strict=True)
    ]


def by_occasion(names: Iterable[Hashable | None], described: Sequence[Occasion]) -> Indices:
    """Number the rows of each name whose occasions fit together. None is no name."""
    rows = list(zip(names, described, strict=True))
    firsts: dict[Hashable, list[Occasion]] = {}
    first_of = {}
    # Rows that say most come first, so that a vague one cannot bridge two samples.
    for name, it in sorted(dict.fromkeys(rows), key=lambda row: -sum(map(bool, row[1]))):
        first_of[name, it] = next(filter(it.fits, firsts.setdefault(name, [])), it)
        if first_of[name, it] is it:
            firsts[name].append(it)
    return link(None if name is None else (name, first_of[name, it]) for name, it in rows)


def named_samples(scans: Spectra | Table, ids: Sequence[str] | None = None) -> Indices:
    """Number the samples as the table names them: by id, within one lot, harvest, site and time."""
    described = occasions(scans)
    rows = zip(
        ids or scans.samples, scans.columns.get("lot", [""] * len(scans)), described, strict=True
    )
    return by_occasion(
        ((name, lot, it.harvest) if name else None for name, lot, it in rows), described
    )


def find_repeats(
    scans: Spectra, named: Indices, absorbance: Floats, lab: Floats | None, exact_ids: bool = False
) -> tuple[Indices, Indices]:
    """Number the physical samples, and the groups of rows that may be one.

    Scans are repeats if they share a spectrum; or if their lab values agree and either they are
    ``named`` alike, or their spectra nearly agree, or their ids differ only by a suffix. In a
    numbered series such as ``A_1`` to ``A_48``, values also agree by chance, so there only
    neighbours count as one sample. The groups, which keep folds honest, take no such risk.
    Without lab values, ``exact_ids`` ignores suffixes.
    """
    samples, copies = scans.samples, [hash(scan.tobytes()) for scan in absorbance]
    stems = samples if exact_ids and lab is None else sample_stems(samples, lab)
    stemmed = (named if stems == samples else named_samples(scans, stems)).tolist()
    if lab is None:
        repeats = link(copies, named.tolist(), stemmed)
        return repeats, link(repeats.tolist(), [stem or None for stem in stems])
    bare = [_NUMBER_SUFFIX.sub("", sample) or row for row, sample in enumerate(samples)]
    changes = np.diff(np.nan_to_num(lab), axis=0, prepend=0).any(axis=1)
    is_new_run = changes | np.append(True, np.array(samples[1:]) == np.array(samples[:-1]))
    runs = list(zip(bare, np.cumsum(is_new_run).tolist(), strict=True))
    alike = link(
        copies, *_agreeing(named.tolist(), lab), *_agreeing(stemmed, lab), *_agreeing(runs, lab)
    )
    repeats, groups = _with_lookalikes(alike, absorbance, lab)
    if merged := n_groups(alike) - n_groups(repeats):
        firsts = np.unique(repeats, return_index=True)[1][repeats]
        rows = np.flatnonzero(alike != alike[firsts])[:100].tolist()
        pairs = listing([f"{samples[row]} of {samples[firsts[row]]}" for row in rows], 5)
        note(f"{merged} ids count as repeats, by equal lab values and like spectra: {pairs}")
    return repeats, link(groups.tolist(), named.tolist(), *_agreeing(bare, lab))


def _with_lookalikes(named: Indices, absorbance: Floats, lab: Floats) -> tuple[Indices, Indices]:
    rows = np.flatnonzero(
        np.isfinite(lab).any(axis=1) & usable(absorbance, least_spread(absorbance))
    )
    if not len(rows):
        return named, named
    numbers, firsts = np.unique(named[rows], return_index=True)
    found = find_lookalikes(group_means(shapes(absorbance[rows]), named[rows]), lab[rows[firsts]])
    certain, possible = (connected(numbers[pairs], n_groups(named))[named] for pairs in found)
    return certain, possible


def sample_stems(samples: Sequence[str], lab: Floats | None) -> list[str]:
    """Drop the suffix that numbers a repeat from each id, unless it numbers a series of samples."""
    stems = [_stem(sample) for sample in samples]
    kinds = samples if lab is None else [row.tobytes() for row in np.nan_to_num(lab)]
    per_stem = Counter(stem for stem, _ in set(zip(stems, kinds, strict=True)))

    def most(sample: str) -> int:
        if lab is not None:
            return _MOST_VALUES_PER_STEM
        # A few stems name brands or batches; many name samples.
        if len(per_stem) <= _MOST_SERIES:
            return len(per_stem) if _NUMBER_SUFFIX.search(sample) else 0
        return len(samples) if _NUMBER_SUFFIX.search(sample) else _MOST_UNPROVEN_REPEATS

    return [
        stem if per_stem[stem] <= most(sample) else sample
        for stem, sample in zip(stems, samples, strict=True)
    ]


def _stem(sample: str) -> str:
    return (_NUMBER_SUFFIX if _NUMBER_SUFFIX.search(sample) else _OTHER_SUFFIX).sub("", sample)


def _agreeing(names: Sequence[Hashable], lab: Floats) -> list[list[Hashable | None]]:
    # A blank agrees with anything, so compare on each set of columns that some row has.
    is_blank = np.asarray(np.isnan(lab).all(axis=1))
    return [
        [
            (name, *values) if (np.isfinite(values).all() if values.size else blank) else None
            for name, values, blank in zip(names, lab[:, known], is_blank, strict=True)
        ]
        for known in np.unique(np.isfinite(lab), axis=0)
    ]
