"""Finds each scan's lab values, beside the scans and in the lab's own table."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from nirmill_agent.model.dating import dates_of, harvests_of, with_harvests
from nirmill_agent.model.operations import LabTerms, PerTarget, SameBasis
from nirmill_drivers.arrays import Floats, Indices, Mask
from nirmill_drivers.audience import note, option
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import Table
from nirmill_drivers.problems import Problem
from nirmill_drivers.spectra import Spectra
from nirmill_drivers.text import counted
from nirmill_training.data.analytes import Analyte, is_mass_fraction
from nirmill_training.data.columns import cells, find_column, no_column
from nirmill_training.data.lab.conversion import LabColumn, lab_numbers, percentage
from nirmill_training.data.lab.headers import Header, columns_for, parse_header
from nirmill_training.data.lab.join import Match, account_for_strays, match_samples
from nirmill_training.data.samples.duplicates import averaged, one_value_each
from nirmill_training.wording import listing

_FEW_BLANKS = 10


def per_target(name: str, settings: PerTarget, targets: Collection[str]) -> dict[str, str]:
    """Return the option ``name`` by target. The key ``""`` has the setting for all of them."""
    if isinstance(settings, dict):
        pairs = [(target, str(setting)) for target, setting in settings.items()]
    else:
        texts = settings if isinstance(settings, list) else [] if settings is None else [settings]
        pairs = [_split(str(text), targets) for text in texts]
    for target, setting in pairs:
        if target and target not in targets:
            raise InputError(
                "not_a_target",
                "{option}: '{target}' is not one of the targets, which are: {targets}",
                option=option(name, [f"{target}={setting}"]),
                target=target,
                targets=listing(list(targets)),
            )
    return dict(pairs)


def numbers_per_target(name: str, settings: PerTarget, targets: Sequence[str]) -> dict[str, float]:
    """Return an option whose numbers are in a target's unit, so that each must name its target."""
    found = {}
    for target, text in per_target(name, settings, targets).items():
        example = option(name, [f"{target or targets[0]}=0.2"])
        if not target and len(targets) > 1:
            raise InputError(
                "setting_without_target",
                "say which target the {name} is for, as in {example}",
                name=name,
                example=example,
            )
        try:
            found[target or targets[0]] = float(text)
        except ValueError:
            raise InputError(
                "setting_not_a_number",
                "'{text}' is not a number; write it as in {example}",
                text=text,
                example=example,
            ) from None
    return found


def _split(text: str, targets: Collection[str]) -> tuple[str, str]:
    # Either side may hold an equals sign itself.
    named = max(
        (target for target in targets if text.startswith(f"{target}=")), key=len, default=""
    )
    target = named or text.rpartition("=")[0]
    return target, text[len(target) + 1 :] if target else text


class LabValues(NamedTuple):
    """
    Attributes
    ----------
    scans : with the harvest, the date and any group that only the lab's table gave
    values : (scans, analytes) in the analytes' units and bases; NaN where there is none
    origins : for each analyte, the scans whose value came from each column, by its title
    """

    scans: Spectra
    values: Floats
    origins: list[dict[str, Mask]]


@dataclass(frozen=True, kw_only=True)
class LabSource(LabTerms, SameBasis):
    """Where lab values come from, besides the scans' own columns, and how they were reported.

    Attributes
    ----------
    table : the lab's spreadsheet
    kept : the values that a hub keeps, by the ``lot`` of the scans
    needs_all : if not, it is enough that the lab measured one of the targets
    """

    table: Table | None = None
    kept: Mapping[Analyte, Mapping[str, float]] = field(default_factory=dict)
    needs_all: bool = True

    def has_column(self, scans: Spectra | Table, name: str) -> bool:
        return any(columns_for(table, name) for table in (scans, self.table) if table)

    def find(self, scans: Spectra | Table, names: Sequence[str]) -> dict[str, list[LabColumn]]:
        """Return the columns that hold each target, that of the lab's table last."""
        tables: list[Spectra | Table] = [scans] if self.table is None else [scans, self.table]
        mapped = per_target("lab_column", self.lab_column, names)
        if "" in mapped and len(names) > 1:
            example = option("lab_column", [f"{names[0]}={mapped['']}"])
            raise InputError(
                "column_without_target",
                "say which target the column '{column}' holds, as in {example}",
                column=mapped[""],
                example=example,
            )
        mapped = {name or names[0]: header for name, header in mapped.items()}
        if lost := [it for it in mapped.values() if not self.has_column(scans, it)]:
            raise no_column(tables[-1], lost[0])
        found = {
            name: [_kept_column(scans, it, self.kept[it]) for it in self.kept if it.name == name]
            + [
                LabColumn(table, header, lab_numbers(table, header))
                for table in tables
                for header in columns_for(table, name, mapped.get(name))
            ]
            for name in names
        }
        absent = [name for name in names if not found[name]]
        # Old values beside the scans must not hide that nothing was read from the lab's table.
        is_unread = all(it.table is not tables[-1] for name in names for it in found[name])
        if is_unread or (absent and self.needs_all):
            lacking = (absent or names)[0]
            remedy = Problem(
                "other_header",
                " To use another header, give {lab_column_option}",
                lab_column_option=option("lab_column", [f"{lacking}=HEADER"]),
            )
            if re.search(r"\.(xls[xmb]?|ods)$", origin := tables[-1].origin, re.IGNORECASE):
                sheet = Problem(
                    "lab_on_other_sheet",
                    "If the values are on another sheet, give {lab_option} with {lab_sheet_option}",
                    lab_option=option("lab", origin),
                    lab_sheet_option=option("lab_sheet", "NAME"),
                )
                remedy = Problem.joined(". ", [remedy, sheet])
            raise no_column(tables[-1], lacking, remedy)
        if absent and not self.kept:
            note(f"Not used for {listing(absent)}: {no_column(tables[-1], absent[0])}")
        return found

    def columns(self, scans: Spectra | Table, analytes: Sequence[Analyte]) -> list[list[LabColumn]]:
        """Return each analyte's columns, with what the user has said of them."""
        found, moistures = self.find(scans, [it.name for it in analytes]), self._moistures(analytes)
        if self.rvu and not any(analyte.is_viscosity for analyte in analytes):
            raise InputError(
                "rvu_without_viscosity",
                "{rvu_option} is for viscosities; use it with {pasting_option} or {unit_option}",
                rvu_option=option("rvu", True),
                pasting_option=option("pasting", True),
                unit_option=option("unit", "TARGET=cP"),
            )
        return [
            [
                replace(
                    column,
                    said_unit="RVU" if self.rvu and analyte.is_viscosity else None,
                    said_moisture=moistures.get(analyte.name),
                )
                for column in found[analyte.name]
            ]
            for analyte in analytes
        ]

    def values(
        self, scans: Spectra, named: Indices, analytes: Sequence[Analyte], group: str | None = None
    ) -> LabValues:
        """Convert every column that holds one of ``analytes``, and join by ``named`` sample."""
        columns = self.columns(scans, analytes)
        beside = [gathered(scans, *each) for each in zip(columns, analytes, strict=True)]
        matches, matched = self._matches(scans, named, np.isnan(np.fmax.reduce(beside)))
        values, origins = [], []
        for analyte, sources, own in zip(analytes, columns, beside, strict=True):
            copies = defaultdict(list)
            for at, value in zip(matched, own, strict=True):
                copies[at].append(value)
            reported = gathered(self.table or scans, sources, analyte)
            found = sample_values(analyte, matches, reported, copies)
            joined = np.array(list(map(found.get, matched, own)))
            values.append(one_value_each(named, analyte, joined))
            is_joined = np.isin(matched, list(found))
            origins.append(
                {
                    it.title: np.isfinite(it.numbers) & ~is_joined
                    if it.table is scans
                    else is_joined
                    for it in sources
                }
            )
        described = self._with_facts(scans, matches, matched, group)
        return LabValues(described, np.column_stack(values), origins)

    def _matches(
        self, scans: Spectra, named: Indices, is_lacking: Mask
    ) -> tuple[list[Match], list[int]]:
        """Return the lab's rows of each sample, and each scan's position among those, or -1."""
        if self.table is None:
            return [], [-1] * len(scans)
        matches = match_samples(scans, named, self.table, self.lab_date)
        # Scans that bring their own values, such as a test set, need no lab row.
        is_required = bool(is_lacking.all() or is_lacking.sum() > _FEW_BLANKS)
        account_for_strays(scans, self.table, matches, is_required)
        matches = [match for match in matches if match.key is not None]
        position = {match.key: at for at, match in enumerate(matches)}
        matched = [position.get(key, -1) for key in named.tolist()]
        if ids := list(dict.fromkeys(scans.take(is_lacking & np.less(matched, 0)).samples)):
            note(f"{len(ids)} scanned samples are unmatched (no lab row): {listing(ids, 50)}")
        return matches, matched

    def _with_facts(
        self, scans: Spectra, matches: Sequence[Match], matched: Sequence[int], group: str | None
    ) -> Spectra:
        """Copy the lab's harvest and date to its scans, and a group that only the lab names."""
        if (lab := self.table) is None:
            return scans

        def by_scan(column: Sequence[str]) -> list[str]:
            firsts = [
                next(filter(None, (column[row] for row in it.lab_rows)), "") for it in matches
            ]
            return [firsts[at] if at >= 0 else "" for at in matched]

        copied = {}
        if self.lab_date != "none":
            dates = dates_of(lab, cells(lab, self.lab_date) if self.lab_date else None)
            copied["lab date"] = by_scan([str(min(it.days, default="")) for it in dates])
        if group and not find_column(scans, group) and (name := find_column(lab, group)):
            copied[name] = by_scan(lab.columns[name])
        harvests = zip(by_scan(harvests_of(lab)), harvests_of(scans), strict=True)
        scans = replace(scans, columns={**scans.columns, **copied})
        return with_harvests(scans, (stated or own for stated, own in harvests))

    def _moistures(self, analytes: Sequence[Analyte]) -> dict[str, str]:
        """Return the moisture that the user gave, for each analyte that it can apply to."""
        said = per_target("lab_moisture", self.lab_moisture, [it.name for it in analytes])
        for text in said.values():
            if not 0 <= (percentage(text) or 0) < 100:
                raise InputError(
                    "bad_lab_moisture",
                    "{lab_moisture_option}: moisture must be from 0 to 100%",
                    lab_moisture_option=option("lab_moisture", text),
                )
        convertible = [
            it.name
            for it in analytes
            if not it.is_viscosity
            and (
                it.moisture_basis is not None
                # In a model with bases, a target without one was left as the lab gave it.
                or (
                    all(other.moisture_basis is None for other in analytes)
                    and is_mass_fraction(parse_header(it.name).bare_name, it.unit)
                )
            )
        ]
        if "" in said and not convertible:
            raise InputError(
                "lab_moisture_unused",
                "{lab_moisture_option}: no target here changes with moisture; "
                "if one does, name it, as in {example}",
                lab_moisture_option=option("lab_moisture", said[""]),
                example=option("lab_moisture", ["TARGET=" + said[""]]),
            )
        return (dict.fromkeys(convertible, said.pop("")) if "" in said else {}) | said


def gathered(table: Spectra | Table, columns: Sequence[LabColumn], analyte: Analyte) -> Floats:
    """Return one table's converted values. No two of its columns fill the same row."""
    own = (column.values_of(analyte) for column in columns if column.table is table)
    return np.asarray(np.fmax.reduce([np.full(len(table), np.nan), *own]))


def sample_values(
    analyte: Analyte,
    matches: Sequence[Match],
    reported: Floats,
    beside: Mapping[int, Sequence[float]],
) -> dict[int, float]:
    """Average each match's rows, by its position; NaN where they conflict.

    ``beside`` has, by the same positions, the values that stand beside its scans.
    """
    found = {
        at: _determinations(rows[np.isfinite(rows)], np.array(beside.get(at, ())))
        for at, match in enumerate(matches)
        if np.isfinite(rows := reported[match.lab_rows]).any()
    }
    means = dict(zip(found, averaged(analyte, list(found.values())).tolist(), strict=True))
    if disputed := [
        f"{matches[at].sample} ({' and '.join(f'{it:.5g}' for it in found[at][:4])})"
        for at in found
        if np.isnan(means[at])
    ]:
        if 2 * len(disputed) > len(found):
            raise InputError(
                "conflicting_lab_values",
                "{n_disputed} of {n_found} samples have conflicting values of {name}: "
                "{disputed}. If those rows are different analyses, make the analysis the target, "
                "not the column of results; if they are different samples, give them their own "
                "ids",
                n_disputed=len(disputed),
                n_found=len(found),
                name=analyte.name,
                disputed=listing(disputed, 3),
            )
        note(
            f"{counted(len(disputed), 'sample has', 'samples have')} conflicting values of "
            f"{analyte.name}, which are left out: {listing(disputed, 50)}"
        )
    return means


def _determinations(reported: Floats, beside: Floats) -> Floats:
    """A value beside the scans counts only if it is not a copy of the lab's, or of their mean."""
    others = np.unique(beside[np.isfinite(beside)])
    is_copy = np.isclose(others[:, None], np.append(reported, reported.mean())).any(axis=1)
    return np.append(reported, others[~is_copy])


def _kept_column(scans: Spectra | Table, kept: Analyte, values: Mapping[str, float]) -> LabColumn:
    numbers = [values.get(lot, np.nan) for lot in cells(scans, "lot")]
    header = Header(kept.name, kept.name, kept.unit, kept.moisture_basis)
    return LabColumn(scans, header, np.array(numbers))
