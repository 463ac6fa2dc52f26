"""What export and trace need of a store. A station's journal and a hub's store both give it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Protocol

from nirmill_agent.protocol.wire import timestamp
from nirmill_agent.records.sealed import Key, Sealed, SealedSpectrum

JOURNAL_FILE = "journal.db"
HUB_FILE = "hub.db"


@dataclass(frozen=True)
class Selection:
    """Which records to take. Text matches exactly; the days are inclusive and in local time."""

    site: str | None = None
    station: str | None = None
    sample: str | None = None
    product: str | None = None
    since: date | None = None
    until: date | None = None

    @property
    def equal(self) -> dict[str, str]:
        """The fields that must match, by name."""
        fields = {name: getattr(self, name) for name in ("site", "station", "sample", "product")}
        return {name: value for name, value in fields.items() if value is not None}

    @property
    def start(self) -> str | None:
        """The earliest time to take, as stations write it."""
        return _midnight(self.since, 0) if self.since else None

    @property
    def end(self) -> str | None:
        """The first time that is too late."""
        return _midnight(self.until, 1) if self.until else None


def _midnight(day: date, days_later: int) -> str:
    # Dates at the ends of the calendar have no neighbours to convert through.
    bounded = min(max(day, date(1971, 1, 1)), date(9000, 1, 1)) + timedelta(days_later)
    return timestamp(datetime.combine(bounded, time()).astimezone(UTC))


class Records(Protocol):
    """One unchanging view of a store. A store only finds records; the reader verifies them.

    Any method may be called while the answer of another is still being read.
    """

    def results(self, selection: Selection) -> Iterable[Sealed]:
        """By station, by journal (oldest first), then by seq. ``sample`` is the corrected id."""

    def results_at(self, key: Key) -> Iterable[Sealed]:
        """The result at this place; several, if clones made different ones."""

    def rejudged(self) -> Iterable[Sealed]:
        """Every result that has the field ``corrects``."""

    def spectrum(self, key: Key) -> SealedSpectrum | None: ...

    def axes(self, selection: Selection) -> Mapping[bytes, int]:
        """How many of the selected results that are not invalid have each wavelength axis."""

    def events(self, kind: str, selection: Selection) -> Iterable[Sealed]:
        """The events of one kind, oldest first. Only the selection's site and station count."""

    def lots(self, selection: Selection) -> Iterable[Sealed]:
        """Every revision that matches, by station and oldest first."""
