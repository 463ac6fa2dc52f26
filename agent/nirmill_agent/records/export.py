"""Stored results as one table, the same from a station's journal and from a hub."""

import json
import sqlite3
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Any, NamedTuple

import msgspec
import numpy as np

from nirmill_agent.csv_table import Cell
from nirmill_agent.protocol.wire import timestamp
from nirmill_agent.records.tables import AT_KEY
from nirmill_drivers.arrays import Floats
from nirmill_drivers.errors import InputError
from nirmill_drivers.spectra import AXIS_TOLERANCE_NM, resample

_FIXED = ("station", "journal", "seq", "time", "sample", "status", "product")
_CONTEXT = ("site", "instrument", "simulated", "kind", "clock_synced", "reasons")
# No header is the bare target, so a prediction can never be taken for a lab value.
_PER_TARGET = ("nir", "nir_low", "nir_high", "nir_limit", "nir_model")
_PER_AUTHENTICITY = ("verdict", "score")
# Units of one instrument type differ by a few nm at the ends; less overlap means another type.
_MIN_SHARED_RANGE = 0.9


@dataclass(frozen=True)
class Selection:
    """Which results to take. Text matches exactly; the days are inclusive and in local time."""

    site: str | None = None
    station: str | None = None
    sample: str | None = None
    product: str | None = None
    since: date | None = None
    until: date | None = None

    def where(self) -> tuple[str, list[str]]:
        """Return an SQL condition on the ``results`` table, and its parameters."""
        conditions = {
            "site = ?": self.site,
            "station = ?": self.station,
            "sample = ?": self.sample,
            "product = ?": self.product,
            "time >= ?": _midnight(self.since, 0) if self.since else None,
            "time < ?": _midnight(self.until, 1) if self.until else None,
        }
        given = {condition: value for condition, value in conditions.items() if value is not None}
        return " AND ".join(given) or "1", list(given.values())


class Table(NamedTuple):
    """The rows are read from the database as they are used."""

    header: list[str]
    rows: Iterator[list[Cell]]


def export_table(
    database: sqlite3.Connection, selection: Selection, spectra: bool = False
) -> Table:
    """Tabulate results in the order of recording, under their corrected sample ids.

    With ``spectra``, scans on differing axes are interpolated onto the commonest, within the
    range that all of them cover.
    """
    where, parameters = selection.where()
    query = f"SELECT DISTINCT names FROM results WHERE {where}"
    names = [json.loads(row[0]) for row in database.execute(query, parameters)]
    targets = sorted({target for found, _ in names for target in found})
    checks = sorted({check for _, found in names for check in found})
    absorbance = _Absorbance(database, selection) if spectra else None
    header = [
        *_FIXED,
        *(f"{target}_{part}" for target in targets for part in _PER_TARGET),
        *(f"{check}_{part}" for check in checks for part in _PER_AUTHENTICITY),
        *_CONTEXT,
        *(absorbance.header if absorbance else ()),
    ]
    rows = (
        _row(result, targets, checks)
        + (["absorbance", *absorbance.of(result)] if absorbance else [])
        for result in selected_results(database, selection)
    )
    return Table(header, rows)


def selected_results(database: sqlite3.Connection, selection: Selection) -> Iterator[Any]:
    """Yield result messages with corrected ids: by station, by journal, then by ``seq``."""
    where, parameters = selection.where()
    journals = database.execute(
        f"SELECT site, station, journal, min(seq), time FROM results WHERE {where} "
        "GROUP BY site, station, journal ORDER BY site, station, time, journal",
        parameters,
    )
    for site, station, journal, _, _ in journals.fetchall():
        # Left to itself, SQLite walks the whole journal to save sorting a sample's few rows.
        index = "" if selection.sample is None else "INDEXED BY results_by_sample"
        for sample, message in database.execute(
            f"SELECT sample, message FROM results {index} WHERE site = ? AND station = ? "
            f"AND journal = ? AND {where} ORDER BY seq, time, digest",
            [site, station, journal, *parameters],
        ):
            yield msgspec.json.decode(message) | {"sample": sample}


def _row(result: Any, targets: list[str], checks: list[str]) -> list[Cell]:
    row = [result[name] for name in _FIXED]
    for target in targets:
        part = result["values"].get(target, {})
        outcome = part.get("limit", {}).get("outcome")
        row += [part.get("value"), part.get("low"), part.get("high"), outcome, part.get("model")]
    for check in checks:
        row += map(result["authenticity"].get(check, {}).get, _PER_AUTHENTICITY)
    return [
        *row,
        result["site"],
        result["instrument"]["serial"],
        str(result["simulated"]).lower(),
        result.get("kind", "sample"),
        str(result["clock_synced"]).lower(),
        "; ".join(result["reasons"]),
    ]


def _midnight(day: date, days_later: int) -> str:
    # Dates at the ends of the calendar have no neighbours to convert through.
    bounded = min(max(day, date(1971, 1, 1)), date(9000, 1, 1)) + timedelta(days_later)
    return timestamp(datetime.combine(bounded, time()).astimezone(UTC))


class _Absorbance:
    """The selected results' spectra on one axis."""

    def __init__(self, database: sqlite3.Connection, selection: Selection) -> None:
        self._database = database
        where, parameters = selection.where()
        uses = Counter[bytes]()
        for axis, count in database.execute(
            "SELECT wavelengths_nm, uses FROM axes JOIN (SELECT axis, count(*) AS uses "
            "FROM results JOIN spectra USING (site, station, journal, seq, time) "
            f"WHERE {where} AND status != 'invalid' GROUP BY axis) ON axis = axes.id "
            "WHERE length(wavelengths_nm) > 0 ORDER BY wavelengths_nm",
            parameters,
        ):
            uses[axis] = count
        self._axis = _shared_axis([np.frombuffer(axis, "<f8") for axis, _ in uses.most_common()])
        self.header = ["quantity", *(np.format_float_positional(nm, trim="-") for nm in self._axis)]

    def of(self, result: Any) -> list[Cell]:
        found = self._database.execute(
            f"SELECT wavelengths_nm, scans FROM spectra JOIN axes ON axis = id WHERE {AT_KEY}",
            [result[name] for name in ("site", "station", "journal", "seq", "time")],
        ).fetchone()
        blank: list[Cell] = [None] * len(self._axis)
        if not (found and found[0] and blank):
            return blank
        axis = np.frombuffer(found[0], "<f8")
        scan = np.frombuffer(found[1], "<f8", len(axis))
        try:
            return list(resample(axis, scan[np.newaxis], self._axis)[0].tolist())
        except InputError:
            return blank


def _shared_axis(axes: list[Floats]) -> Floats:
    if not axes:
        return np.empty(0)
    low, high = max(axis[0] for axis in axes), min(axis[-1] for axis in axes)
    if high - low < _MIN_SHARED_RANGE * max(axis[-1] - axis[0] for axis in axes):
        ranges = ", ".join(sorted({f"{axis[0]:.0f}-{axis[-1]:.0f} nm" for axis in axes}))
        raise InputError(
            f"the spectra come from instruments with different ranges ({ranges}); "
            "choose some with --station, --product, --since or --until"
        )
    covered = (axes[0] >= low - AXIS_TOLERANCE_NM) & (axes[0] <= high + AXIS_TOLERANCE_NM)
    return np.compress(covered, axes[0])
