"""Which id and product held at what time, so that a scan that is read late gets its own.

All times are on `time.monotonic`. No I/O.
"""

from msgspec import Struct

from nirmill_agent.codes import CHECK_CELL_ID
from nirmill_drivers.driver import Span

# Stands for infinity, which JSON cannot hold.
NEVER = 1e15
_REMEMBERED = 24


class Choice(Struct):
    at: float
    product: str


class EnteredId(Struct, omit_defaults=True):
    """An operator's id. It names one scan, or all scans of a lot until that is released.

    A withdrawn id goes only to a scan whose file states that same id.
    """

    sample: str
    tags: dict[str, str]
    at: float
    expires_at: float
    replaced_at: float = NEVER
    is_used: bool = False
    is_spent: bool = False
    is_withdrawn: bool = False
    is_reported: bool = False

    @property
    def until(self) -> float:
        return self.replaced_at if self.is_used else min(self.replaced_at, self.expires_at)


class Timeline(Struct):
    """``caught_up_at`` is a time at which every scan made so far had its result."""

    choices: list[Choice] = []
    ids: list[EnteredId] = []
    caught_up_at: float = -NEVER

    def choose(self, product: str, at: float) -> None:
        self.choices = [*self.choices[1 - _REMEMBERED :], Choice(at, product)]
        for entered in self.ids:
            if entered.is_used:
                entered.replaced_at = min(entered.replaced_at, at)

    def add(self, new: EnteredId) -> None:
        for entered in self.ids:
            # The check cell may be scanned before a sample, or between two probes of a lot.
            if new.sample != CHECK_CELL_ID or entered.sample == CHECK_CELL_ID:
                entered.replaced_at = min(entered.replaced_at, new.at)
        self.ids = [*self.ids[1 - _REMEMBERED :], new]

    def catch_up(self, at: float) -> None:
        """Note that all scans up to ``at`` are done. Only its order with the entries matters."""
        entries: list[Choice | EnteredId] = [*self.choices[-1:], *self.ids[-1:]]
        if any(self.caught_up_at < entry.at <= at for entry in entries):
            self.caught_up_at = at

    def shift(self, by_s: float) -> None:
        """Carry the times over to another run's clock."""
        self.caught_up_at += by_s
        for choice in self.choices:
            choice.at += by_s
        for entered in self.ids:
            entered.at += by_s
            entered.expires_at += by_s
            entered.replaced_at += by_s if entered.replaced_at != NEVER else 0

    def products_during(self, span: Span) -> list[str | None]:
        """Return each product that was selected, oldest first; None for a time without one."""
        before = [each.product for each in self.choices if each.at <= span.earliest]
        within = [each.product for each in self.choices if span.earliest < each.at < span.latest]
        return list(dict.fromkeys([before[-1] if before else None, *within]))

    def ids_during(self, span: Span) -> list[EnteredId]:
        """Return the ids that may have waited for a scan made in ``span``, oldest first."""
        return [
            each
            for each in self.ids
            if not (each.is_spent or each.is_withdrawn)
            and (each.at < span.latest or each.at <= span.earliest)
            and each.until > span.earliest
        ]

    def id_stated(self, sample: str, span: Span) -> EnteredId | None:
        """Return the entry that a scan's own id confirms, in whichever order they came."""
        same = (each for each in self.ids if each.sample.casefold() == sample.casefold())
        return next(
            (each for each in same if not each.is_spent and each.until > span.earliest), None
        )
