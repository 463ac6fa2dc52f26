"""Stored results or lots as one table, the same from a station's journal and from a hub."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from nirmill_agent.csv_table import Cell, rounded
from nirmill_agent.protocol.results import state_of
from nirmill_agent.protocol.wire import parse_time
from nirmill_agent.records.rows import Row, Search, about
from nirmill_agent.records.sealed import DamagedRecordError, Records, Sealed
from nirmill_drivers.arrays import Floats
from nirmill_drivers.audience import option
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import common_axis
from nirmill_drivers.spectra import resample

# No header is the bare target, so a prediction can never be taken for a lab value.
_PER_TARGET = ("nir", "nir_low", "nir_high", "nir_limit", "nir_model")
_TERMS = ("nir_unit", "nir_moisture_basis", "nir_min", "nir_max")
_PER_AUTHENTICITY = ("verdict", "score")
_PER_IDENTITY = ("identity", "probability", "candidates")
_OF_A_LOT = ("spread", "least", "most")
#: These get a column if any record has them.
_OPTIONAL = ("grade", "possible_grades", "bin", "harvest", "check_due", "history")
_SETTLED = ("was", "was_grade", "by", "why", "time")
_STREAM_TOTALS = ("skipped", "duration_s", "out_of_limits_s")
# Units of one instrument type differ by a few nm at the ends; less overlap means another type.
_MIN_SHARED_RANGE = 0.9


class Table(NamedTuple):
    """The rows are read as they are used. The last ``channels`` cells of each are a spectrum.

    Records that fail their checksum are left out, and `DamagedRecordError` follows the last row.
    """

    header: list[str]
    rows: Iterator[list[Cell]]
    channels: int = 0


def export_table(records: Records, search: Search, spectra: bool = False) -> Table:
    """Tabulate results in the order of recording, under their corrected sample ids.

    With ``spectra``, scans on differing axes are interpolated onto the commonest, within the
    range that all of them cover. A scan that was judged again then has only the row that holds.
    """
    axes = Counter[bytes]()

    def messages() -> Iterator[Any]:
        for sealed, row in _sound(records("results", search, spectra), []):
            if sealed.axis and (sealed.axis in axes or sealed.if_sound()):
                axes[sealed.axis] += row.message["status"] != "invalid"
            yield row.message

    columns, axis = _Columns(messages()), _shared_axis(+axes)
    # Scripts may count columns, so new ones go after "reasons".
    header = [
        *("station", "journal", "seq", "time", "sample", "status", "product"),
        *columns.answer_names,
        *("site", "instrument", "simulated", "kind", "clock_synced", "reasons", "decision"),
        *columns.detail_names,
        *("holds", "replaced_by", "first_sample", "local_time"),
        *(["lot"] if "lot" in columns.fields else []),
        *(["quantity"] if spectra else []),
        *(np.format_float_positional(nm, trim="-") for nm in axis),
    ]

    def rows() -> Iterator[list[Cell]]:
        for sealed, row in _sound(records("results", search, spectra), damaged := list[str]()):
            result, later = row.message, row.replaced_by
            cells = [
                *(result[name] for name in ("station", "journal", "seq", "time")),
                *(row.sample, result["status"], result["product"]),
                *columns.answers(result),
                *(result["site"], result["instrument"]["serial"], _cell(result["simulated"])),
                *(result.get("kind", "sample"), _cell(result["clock_synced"])),
                *("; ".join(result["reasons"]), row.decision),
                *columns.details(result),
                *(_cell(row.holds), later and f"{later['journal']}:{later['seq']}"),
                None if row.sample == result["sample"] else result["sample"],
                _local(result["time"]),
                *([result.get("lot", {}).get("id")] if "lot" in columns.fields else []),
            ]
            if not spectra:
                yield cells
            elif row.holds:
                try:
                    yield [*cells, "absorbance", *_absorbance(sealed, axis)]
                except DamagedRecordError as error:
                    damaged.append(str(error))
        _require_none(damaged)

    return Table(header, rows(), len(axis))


def lots_table(records: Records, search: Search) -> Table:
    """Tabulate the revision that holds of each lot, except those that corrections left empty."""
    # A lot stays where its first revision is.
    holding: dict[str | None, Any] = {}
    for _, row in _sound(records("lots", search), damaged := list[str]()):
        key = about("lots", row.message)
        holding[key] = row.message if row.holds else holding.get(key)
    lots = [lot for lot in holding.values() if lot and state_of(lot) != "void"]
    if search.only_loads:
        lots += (row.as_lot().message for _, row in _sound(records("results", search), damaged))
    columns = _Columns(lots)
    totals = _STREAM_TOTALS if any(lot.get("stream") for lot in lots) else ()
    settlements = [lot["settled"] for lot in lots if "settled" in lot]
    settled = _SETTLED if settlements else ()
    analysed = sorted({name for each in settlements for name in each["lab"]})
    leading = ("station", "journal", "number", "time", "sample", "status", "product", "decision")
    closing = ("scans", "flagged", "complete", "layered", "closed_by", "opened", "revision")
    header = [
        *leading,
        *columns.answer_names,
        *(f"{target}_nir_{part}" for target in columns.targets for part in _OF_A_LOT),
        *columns.detail_names,
        *("n_scans", *closing, *totals, "revised", "lot"),
        *("site", "instrument", "simulated", "reasons", "local_time"),
        *(f"settled_{name}" for name in (*settled, *(f"lab_{it}" for it in analysed))),
    ]

    def rows() -> Iterator[list[Cell]]:
        for lot in lots:
            values = [lot["values"].get(target, {}) for target in columns.targets]
            stream, settlement = lot.get("stream") or {}, lot.get("settled", {})
            yield [
                *map(lot.get, leading),
                *map(rounded, columns.answers(lot)),
                *(rounded(value.get(part)) for value in values for part in _OF_A_LOT),
                *map(rounded, columns.details(lot)),
                stream.get("scans", len(lot["scans"])),
                *(_cell(lot[name]) for name in closing),
                *(rounded(stream.get(name)) for name in totals),
                *(lot.get("revised"), lot["id"], lot["site"], lot["instrument"]["serial"]),
                *(_cell(lot["simulated"]), "; ".join(lot["reasons"]), _local(lot["time"])),
                *map(settlement.get, settled),
                *map(settlement.get("lab", {}).get, analysed),
            ]
        _require_none(damaged)

    return Table(header, rows())


def _sound(records: Iterable[Sealed], damaged: list[str]) -> Iterator[tuple[Sealed, Row]]:
    """Open records, and list those that fail their checksum in ``damaged``."""
    for sealed in records:
        try:
            yield sealed, sealed.open()
        except DamagedRecordError as error:
            damaged.append(str(error))


def _require_none(damaged: list[str]) -> None:
    if damaged:
        more = f" (and {len(damaged) - 1} more)" if damaged[1:] else ""
        raise DamagedRecordError(
            "records_left_out",
            "{first}{more}, and was left out; a station salvages its journal when it starts; "
            "for a hub, see docs/hub.md",
            first=damaged[0],
            more=more,
        )


class _Columns:
    """The columns that depend on what the results or lots hold."""

    def __init__(self, messages: Iterable[Any]) -> None:
        self.fields: set[str] = set()
        names = {field: set[str]() for field in ("values", "authenticity", "identity", "tags")}
        entered = set[str]()
        for message in messages:
            self.fields.update(message)
            for field, found in names.items():
                found.update(message.get(field, ()))
            entered.update(name for name, part in message["values"].items() if "entered" in part)
        # No header may call an entered value NIR's.
        names["values"] -= entered
        self._entered = sorted(entered)
        self.targets, self._checks, self._identities, self._tags = map(sorted, names.values())
        self._optional = [name for name in _OPTIONAL if name in self.fields]
        self.answer_names = [
            *(f"{target}_{part}" for target in self.targets for part in _PER_TARGET),
            *(f"{check}_{part}" for check in self._checks for part in _PER_AUTHENTICITY),
        ]
        self.detail_names = [
            *(f"{target}_{part}" for target in self.targets for part in _TERMS),
            *(f"{name}_{part}" for name in self._identities for part in _PER_IDENTITY),
            *self._optional,
            *(["new_harvest"] if "harvest" in self.fields else []),
            *(f"tag_{name}" for name in self._tags),
            *(f"{name}_entered" for name in self._entered),
        ]

    def answers(self, message: Any) -> list[Cell]:
        row: list[Cell] = []
        for target in self.targets:
            part = message["values"].get(target, {})
            outcome = part.get("limit", {}).get("outcome")
            row += part.get("value"), part.get("low"), part.get("high"), outcome, part.get("model")
        for check in self._checks:
            row += map(message["authenticity"].get(check, {}).get, _PER_AUTHENTICITY)
        return row

    def details(self, message: Any) -> list[Cell]:
        row: list[Cell] = []
        for target in self.targets:
            part = message["values"].get(target, {})
            limit = part.get("limit", {})
            row += part.get("unit"), part.get("moisture_basis"), limit.get("min"), limit.get("max")
        for name in self._identities:
            found = message.get("identity", {}).get(name, {})
            row += (_cell(found.get(part)) for part in _PER_IDENTITY)
        row += (_cell(message.get(name)) for name in self._optional)
        if "harvest" in self.fields:
            row.append(_cell(any(part.get("new_harvest") for part in message["values"].values())))
        row += (message.get("tags", {}).get(name) for name in self._tags)
        return row + [message["values"].get(name, {}).get("value") for name in self._entered]


def _cell(value: Cell | list[Any]) -> Cell:
    if isinstance(value, bool):
        return "true" if value else "false"
    return ";".join(map(str, value)) if isinstance(value, list) else value


def _local(time: str) -> str | None:
    try:
        return parse_time(time).astimezone().isoformat(" ", "seconds")
    except (ValueError, OverflowError):
        return None


def _absorbance(sealed: Sealed, axis: Floats) -> Any:
    own_axis, scans = sealed.arrays()
    if sealed.axis == axis.tobytes():
        return scans[0].tolist()
    if len(own_axis) and len(axis):
        with suppress(InputError):
            return resample(own_axis, scans[:1], axis)[0].tolist()
    return [None] * len(axis)


def _shared_axis(uses: Mapping[bytes, int]) -> Floats:
    commonest_first = sorted(uses, key=lambda axis: (-uses[axis], axis))
    if not (axes := [np.frombuffer(axis, "<f8") for axis in commonest_first]):
        return np.empty(0)
    low, high = max(axis[0] for axis in axes), min(axis[-1] for axis in axes)
    if high - low < _MIN_SHARED_RANGE * max(axis[-1] - axis[0] for axis in axes):
        ranges = ", ".join(sorted({f"{axis[0]:.0f}-{axis[-1]:.0f} nm" for axis in axes}))
        filters = ", ".join(map(option, ("station", "product", "since")))
        raise InputError(
            "mixed_ranges",
            "the spectra come from instruments with different ranges ({ranges}); "
            "choose some with {filters} or {until_option}",
            ranges=ranges,
            filters=filters,
            until_option=option("until"),
        )
    return common_axis(axes)
