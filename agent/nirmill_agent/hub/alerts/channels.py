"""Alerts people once when a fault starts and once when it ends, however it comes and goes."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime

import msgspec
from msgspec import Struct

from nirmill_agent.hub.alerts import faults
from nirmill_agent.hub.alerts.config import Alert
from nirmill_agent.hub.alerts.recipients import Recipients
from nirmill_agent.hub.alerts.serving import DeliveryError, RefusedError, Sender
from nirmill_agent.hub.store import stations
from nirmill_agent.hub.store.database import View
from nirmill_agent.hub.store.outbox import Letter, Progress
from nirmill_agent.protocol.wire import Stream, encode
from nirmill_agent.records.rows import Search

_POLL_S = 2.0
_MAX_LINES = 20
# A message that goes out later than this says when it was made.
_PROMPT_S = 120.0
_LOTS_PER_ROUND = 5000
# A lot that arrives later than this has left the mill's gate. Such lots are only counted.
_LATE_S = 900.0
# A failed lot is remembered for this long, in case a correction revises it.
_LOT_MEMORY_S = 86_400.0
_LOADS: dict[str, tuple[Stream, Search]] = {
    "lots": ("lots", Search()),
    "singles": ("results", Search(only_single=True)),
}
_NO_STORE = "the hub cannot reach its database; results wait on the stations"


class Episode(Struct):
    """A fault from its first sight until it has stayed away. Times are Unix times."""

    text: str
    due: float
    has_lasted: bool = False
    told: bool = False
    gone_since: float | None = None


class _State(Struct):
    """What is stored between rounds."""

    episodes: dict[str, Episode] = {}
    #: What is wrong with each failed lot, and when the hub learnt of it.
    lots: dict[str, tuple[str, float]] = {}
    late_lots: int = 0
    last_late_at: float = 0
    sent_at: float = 0


class AlertSender(Sender):
    patience = 4

    def __init__(self, alert: Alert) -> None:
        self._alert, self._to = alert, Recipients(alert)
        super().__init__(alert, min(_POLL_S, max(alert.min_interval_s, 0.1)), self._to.names)
        self._no_store: Episode | None = None
        #: Letters that say that the database is away. They cannot wait in the outbox.
        self._unsent: list[Letter] = []

    def tests(self) -> list[Letter]:
        lines = ["This is a test of the hub's alerts. Nothing is wrong."]
        return self._letters("test", lines, "info")

    def send(self, letter: Letter) -> None:
        title, body, kind = msgspec.json.decode(letter.content, type=tuple[str, str, str])
        if time.time() - letter.made > _PROMPT_S:
            body += f"\n(as of {datetime.fromtimestamp(letter.made):%Y-%m-%d %H:%M})"
        self._to.notify(letter.recipient, title, body, kind)

    def note_no_store(self) -> None:
        episode = self._no_store = self._no_store or Episode("", time.time() + self._alert.delay_s)
        if "hub" in self._alert.about and not episode.told and time.time() >= episode.due:
            self._unsent, episode.told = self._tell([_NO_STORE], []), True
        for letter in list(self._unsent):
            with suppress(DeliveryError):
                with suppress(RefusedError):
                    self.send(letter)
                self._unsent.remove(letter)

    def compose(self, view: View, progress: Progress) -> tuple[Progress, list[Letter]]:
        state, now = _State(), time.time()
        with suppress(msgspec.DecodeError):
            state = msgspec.json.decode(progress.state or "{}", type=_State)
        fleet = stations.states(view)
        position = self._read_lots(view, fleet, progress.position, state, now)
        present = self._present(view, fleet, state, now)
        started, ended = _follow(state.episodes, present, now, self._alert.clear_s)
        letters = []
        if self._no_store and self._no_store.told:
            letters = [*self._unsent, *self._tell([], [_NO_STORE])]
        self._no_store, self._unsent = None, []
        lines = [state.episodes[key].text for key in started]
        # A backlog gives one message, when it has stopped bringing failed lots.
        late = state.late_lots if now - state.last_late_at >= self._alert.delay_s else 0
        if late:
            lines.append(f"failed or doubtful lots that arrived late: {late:,}; see the history")
        if (lines or ended) and abs(now - state.sent_at) >= self._alert.min_interval_s:
            letters += self._tell(lines, [state.episodes.pop(key).text for key in ended])
            for key in started:
                state.episodes[key].told = True
            state.late_lots -= late
            state.sent_at = now
        return Progress(position, encode(state).decode()), letters

    def _present(
        self, view: View, fleet: Sequence[stations.StationRecord], state: _State, now: float
    ) -> dict[str, tuple[str, float]]:
        """Return, by key, the text of each fault that stands now, and how long it must last."""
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
        if (after_s := self._alert.waiting_s) is not None:
            present |= {it.key: (it.text, 0) for it in faults.of_waiting(view, fleet, after_s)}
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
        changes = self.news(view, _LOADS, after, _LOTS_PER_ROUND)
        for _, _, row in changes:
            if not (row and "lot" in self._alert.about):
                continue
            lot = (row.as_lot() if row.is_single else row).message
            # Replaced revisions are skipped, but a stream that failed and recovered is still news.
            if not (row.holds or row.is_single or lot.get("stream")):
                continue
            key = faults.lot_key(lot)
            text = faults.of_lot(lot) if row.holds or not row.is_single else None
            is_old = lot.get("history") and "revised" not in lot
            is_late = is_old or now - stations.hub_time(fleet, lot) > _LATE_S
            if text is None:
                state.lots.pop(key, None)
            elif not is_late:
                state.lots[key] = text, now
                state.episodes.setdefault(key, Episode(text, now, has_lasted=True))
            elif key not in state.lots:
                state.late_lots += 1
                state.last_late_at = now
        return changes[-1][0] if changes else after

    def _tell(self, started: Sequence[str], ended: Sequence[str]) -> list[Letter]:
        lines = [*started, *(f"No longer so: {text}" for text in ended)]
        counts = [
            f"{len(some)} {word}" for some, word in ((started, "new"), (ended, "ended")) if some
        ]
        title = lines[0] if len(lines) == 1 else f"alerts: {', '.join(counts)}"
        if len(lines) > _MAX_LINES:
            lines[_MAX_LINES:] = [f"and {len(lines) - _MAX_LINES:,} more; see the hub's pages"]
        return self._letters(title, lines, "failure" if started else "success")

    def _letters(self, title: str, lines: Sequence[str], kind: str) -> list[Letter]:
        now, letters = time.time(), []
        for some in self._to.packed(lines):
            content = encode([self._to.title(title), "\n".join(some), kind]).decode()
            subject = some[0] + (f" (and {len(some) - 1} more)" if some[1:] else "")
            letters += [
                Letter(self.label, to, None, subject, content, now) for to in self.recipients
            ]
        return letters


def _follow(
    episodes: dict[str, Episode],
    present: Mapping[str, tuple[str, float]],
    now: float,
    clear_s: float,
) -> tuple[list[str], list[str]]:
    """Update ``episodes``; return the keys of those whose start, and whose end, is to be told.

    ``present`` gives each fault's text, and how long it must last. One that has lasted is told
    even if it has ended since. The caller marks an episode as told, or deletes it.
    """
    for key, (text, delay_s) in present.items():
        episode = episodes.setdefault(key, Episode(text, now + delay_s))
        episode.gone_since = None
        episode.text = episode.text if episode.told else text
        episode.has_lasted |= now >= episode.due
    started, ended = [], []
    for key, episode in list(episodes.items()):
        if key not in present and episode.gone_since is None:
            episode.gone_since = now
        if episode.has_lasted and not episode.told:
            started.append(key)
        elif episode.gone_since is not None and now - episode.gone_since >= clear_s:
            if episode.told:
                ended.append(key)
            else:
                del episodes[key]
    return started, ended
