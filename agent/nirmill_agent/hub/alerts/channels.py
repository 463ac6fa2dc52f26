"""Alerts people through one Apprise address. All that is due at a moment goes in one message."""

import heapq
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

import apprise
import msgspec
from msgspec import Struct

from nirmill_agent.hub.alerts import faults
from nirmill_agent.hub.alerts.config import Alert
from nirmill_agent.hub.alerts.debounce import Episode, follow
from nirmill_agent.hub.alerts.serving import DeliveryError, Sender
from nirmill_agent.hub.store import stations
from nirmill_agent.hub.store.database import Store, View
from nirmill_agent.hub.store.outlets import Progress
from nirmill_agent.hub.store.records import search
from nirmill_agent.protocol.wire import Stream, parse_time
from nirmill_agent.records.search import Search
from nirmill_drivers.errors import InputError

_POLL_S = 2.0
_MAX_LINES = 20
_MAX_LINE_CHARACTERS = 400
_LOTS_PER_ROUND = 5000
# A lot that arrives later than this has left the mill's gate. Such lots are only counted.
_LATE_S = 900.0
# A failed lot is remembered for this long, in case a correction revises it.
_LOT_MEMORY_S = 86_400.0
_LOADS: dict[Stream, Search] = {"lots": Search(), "results": Search(only_single=True)}
_NO_STORE = "the hub cannot reach its database; results wait on the stations"


class _State(Struct):
    episodes: dict[str, Episode] = {}
    #: What is wrong with each failed lot, and when the hub learnt of it.
    lots: dict[str, tuple[str, float]] = {}
    late_lots: int = 0
    last_late_at: float = 0
    sent_at: float = 0


class AlertSender(Sender):
    def __init__(self, alert: Alert) -> None:
        super().__init__(alert, min(_POLL_S, max(alert.min_interval_s, 0.1)))
        self._alert = alert
        self._apprise = apprise.Apprise()
        self._no_store: Episode | None = None
        #: Spares the next round the probes and scans of streams, which are no loads.
        self._quiet_to = 0
        # Its complaints can quote the address, with any password in it.
        logging.getLogger("apprise").setLevel(logging.CRITICAL)
        if not self._apprise.add(alert.url) or len(self._apprise) != 1:
            raise InputError(
                "bad_alert_url",
                "the url of {label} is not one Apprise address; see docs/alerts.md",
                label=alert.label,
            )

    def send_test(self) -> None:
        self._send("test", ["This is a test of the hub's alerts. Nothing is wrong."], "info")

    def note_no_store(self) -> None:
        episode = self._no_store = self._no_store or Episode("", time.time() + self._alert.delay_s)
        if "hub" in self._alert.about and not episode.told and time.time() >= episode.due:
            self._tell([_NO_STORE], [])
            episode.told = True

    def advance(self, store: Store, progress: Progress) -> Iterator[Progress]:
        state, now = _State(), time.time()
        with suppress(msgspec.DecodeError):
            state = msgspec.json.decode(progress.state or "{}", type=_State)
        with store.reading(self._alert.sites) as view:
            fleet = stations.states(view)
            position = self._read_lots(view, fleet, progress.position, state, now)
            present = self._present(view, fleet, state, now)
        if self._no_store and self._no_store.told:
            self._tell([], [_NO_STORE])
        self._no_store = None
        started, ended = follow(state.episodes, present, now, self._alert.clear_s)
        if (seen := _progress(position, state)) != progress:
            yield seen
        lines = [state.episodes[key].text for key in started]
        # A backlog gives one message, when it has stopped bringing failed lots.
        if late := state.late_lots if now - state.last_late_at >= self._alert.delay_s else 0:
            lines.append(f"failed or doubtful lots that arrived late: {late:,}; see the history")
        if (lines or ended) and abs(now - state.sent_at) >= self._alert.min_interval_s:
            self._tell(lines, [state.episodes.pop(key).text for key in ended])
            for key in started:
                state.episodes[key].told = True
            state.late_lots -= late
            state.sent_at = now
            yield _progress(position, state)

    def _present(
        self, view: View, fleet: Sequence[stations.StationRecord], state: _State, now: float
    ) -> dict[str, tuple[str, float]]:
        found = list(faults.of_hub(view, self.label))
        # While the hub hears nobody, it cannot say that a station has gone, or has come back.
        is_deaf = any(fault.key == faults.NOT_COLLECTING for fault in found)
        for fault in (fault for station in fleet for fault in faults.of_station(station)):
            known = state.episodes.get(fault.key)
            is_doubtful = is_deaf and fault.subject == "offline" and "hub" in self._alert.about
            if not is_doubtful or (known and known.told and known.gone_since is None):
                found.append(fault)
            elif known and not known.told:
                del state.episodes[fault.key]
        for key, (_, learnt_at) in list(state.lots.items()):
            episode = state.episodes.get(key)
            if now - learnt_at > _LOT_MEMORY_S and episode and episode.told:
                del state.lots[key], state.episodes[key]
        wanted = (fault for fault in found if fault.subject in self._alert.about)
        present = {fault.key: (fault.text, self._alert.delay_s) for fault in wanted}
        return present | {key: (text, 0) for key, (text, _) in state.lots.items()}

    def _read_lots(
        self,
        view: View,
        fleet: Sequence[stations.StationRecord],
        after: int,
        state: _State,
        now: float,
    ) -> int:
        """Note the lots that follow a position, and return the last one's."""
        start, end = max(after, self._quiet_to), search.last_position(view)
        feeds = (search.changes(view, *each, start, _LOTS_PER_ROUND) for each in _LOADS.items())
        changes = list(islice(heapq.merge(*feeds), _LOTS_PER_ROUND))
        self._quiet_to = self._quiet_to if changes else end
        behind_s = {station.address: station.clock_behind_s for station in fleet}
        for _, row in changes:
            if not (row and (row.holds or row.is_single) and "lot" in self._alert.about):
                continue
            lot = (row.as_lot() if row.is_single else row).message
            key, text = faults.lot_key(lot), faults.of_lot(lot) if row.holds else None
            made = parse_time(lot["time"]).timestamp() + behind_s.get(
                (lot["site"], lot["station"]), 0
            )
            is_late = now - made > _LATE_S or (lot.get("history") and "revised" not in lot)
            if text is None:
                state.lots.pop(key, None)
            elif not is_late:
                state.lots[key] = text, now
            elif key not in state.lots:
                state.late_lots += 1
                state.last_late_at = now
        return changes[-1][0] if changes else after

    def _tell(self, started: Sequence[str], ended: Sequence[str]) -> None:
        lines = [*started, *(f"No longer so: {text}" for text in ended)]
        counts = [
            f"{len(some)} {word}" for some, word in ((started, "new"), (ended, "ended")) if some
        ]
        title = lines[0] if len(lines) == 1 else f"alerts: {', '.join(counts)}"
        if len(lines) > _MAX_LINES:
            lines[_MAX_LINES:] = [f"and {len(lines) - _MAX_LINES:,} more; see the hub's pages"]
        self._send(title, lines, "failure" if started else "success")

    def _send(self, title: str, lines: Sequence[str], kind: str) -> None:
        is_sent = self._apprise.notify(
            body="\n".join(_one_line(line, _MAX_LINE_CHARACTERS) for line in lines),
            title=_one_line(f"nirmill: {title}", 120),
            notify_type=apprise.NotifyType(kind),
            # Services that show HTML or Markdown then get a sample id as text, not as markup.
            body_format=apprise.NotifyFormat.TEXT,
        )
        if not is_sent:
            raise DeliveryError("the message was not taken; check its url, account and network")


def _progress(position: int, state: _State) -> Progress:
    return Progress(position, msgspec.json.encode(state).decode())


def _one_line(text: str, most: int) -> str:
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    return printable if len(printable) <= most else f"{printable[: most - 1]}…"
