"""What operators enter: the product, and the id and tags of the next sample."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import msgspec

from nirmill_agent.codes import CHECK_CELL_ID, plain_tags, product_named, read_code
from nirmill_agent.protocol.health import LostId
from nirmill_agent.protocol.wire import timestamp
from nirmill_agent.station import clock
from nirmill_agent.station.acquisition.labels.matching import (
    IdMatch,
    confirm,
    match_id,
    match_product,
)
from nirmill_agent.station.acquisition.labels.timeline import NEVER, Choice, EnteredId, Timeline
from nirmill_agent.station.alarms import Alarms
from nirmill_agent.station.config.settings import StationConfig
from nirmill_agent.station.journal.store import StorageError, Store
from nirmill_drivers.driver import Look, Reading, Span
from nirmill_drivers.errors import InputError

# A sender that retries does so within minutes; a truck does not return as soon.
_REPEAT_S = 900.0
#: Selecting this leaves the product to the station's identity model.
AUTOMATIC = "auto"

#: Hears the sample id (None if only the product changed), the product and the tags.
Subscriber = Callable[[str | None, str | None, Mapping[str, str]], object]


class Request(NamedTuple):
    """What an operator entered, checked and in its plain form."""

    product: str | None = None
    sample: str | None = None
    tags: Mapping[str, str] = {}


class Label(NamedTuple):
    """What a scan belongs to. It is not ``is_named`` if its id is only its file's name."""

    sample: str | None
    product: str | None
    tags: Mapping[str, str]
    is_named: bool
    id_doubt: str | None
    product_doubt: str | None


class Labels:
    """Gives a scan the id and product that held when it was made. Survives a restart."""

    def __init__(self, config: StationConfig, store: Store, alarms: Alarms) -> None:
        self.lost: LostId | None = None
        #: Whether watched files were still waiting when the last entry was made.
        self.is_behind = False
        self._config = config
        self._store = store
        self._alarms = alarms
        self._subscribers: list[Subscriber] = []
        self._stored: dict[str, Any] | None = store.recall("labels")
        #: The last scan that an entered id named, and that id.
        self._named: tuple[Reading, EnteredId] | None = None
        if config.scan.trigger != "presence":
            store.remember("on_window", None)
        self._restore()

    @property
    def product(self) -> str | None:
        return self._product_or_sole(self._chosen)

    @property
    def next_id(self) -> EnteredId | None:
        """The id that a scan would get now: one that waits, or that of the open lot."""
        now = time.monotonic()
        return next(reversed(self._timeline.ids_during(Span(now, now))), None)

    @property
    def waiting(self) -> str | None:
        """The id that no scan has used yet."""
        entered = self.next_id
        return entered.sample if entered and not entered.is_used else None

    @property
    def on_window(self) -> list[str | None] | None:
        """In a list, the id of a sample that has its result but has not been taken off."""
        reported: list[str | None] | None = self._store.recall("on_window")
        return reported

    @property
    def unsaved(self) -> dict[str, Any]:
        """The state that must be committed with the result of the last `claim`."""
        return {} if self._stored == self._store.recall("labels") else {"labels": self._stored}

    def subscribe(self, subscriber: Subscriber) -> None:
        """Have ``subscriber`` hear of each id that is entered, and each change of product."""
        self._subscribers.append(subscriber)

    def window_cleared(self) -> None:
        if self.on_window is not None:
            self._store.save(on_window=None)

    def request(self, product: str | None, code: str | None, tags: Mapping[str, str]) -> Request:
        """Check what was entered. ``code`` is a sample id, or a code that names a product."""
        products = [*self._config.products]
        products += [AUTOMATIC] * bool(self._config.identify and AUTOMATIC not in products)
        meaning = read_code(code, products) if code is not None else {}
        product = product and product_named(product, products)
        if product and meaning.get("product", product) != product:
            raise InputError(f"{code} and {product} are two products; give one")
        return Request(meaning.get("product", product), meaning.get("sample"), plain_tags(tags))

    def has_entered(self, sample: str | None) -> bool:
        """Whether this id was lately entered and used, so that to send it again is a repeat."""
        since = time.monotonic() - _REPEAT_S
        return any(
            it.sample == sample and it.is_used and it.at > since for it in self._timeline.ids
        )

    def enter(self, request: Request, look: Look | None = None) -> None:
        """Select the product and name the next sample, as of the driver's last ``look``."""
        product, sample, tags = request
        entered = self.next_id
        if tags and sample is None:
            if entered is None:
                raise InputError("tags belong to a sample; enter its id with them")
            sample = entered.sample
        is_repeat = entered is not None and entered.sample == sample
        if sample is not None and not is_repeat and self.on_window in ([None], [sample]):
            # It is probably meant for that sample, and would land on the next one.
            raise InputError(
                f"sample id {sample} came after the sample on the window was measured; "
                "lift the sample, enter the id, and put it back"
            )
        self.announce(Request(product), look)
        if sample is not None:
            entered = self._note_id(sample, tags, look.at if look else time.monotonic())
            self._save()
            self.announce(Request(None, sample, entered.tags), look)

    def announce(self, request: Request, look: Look | None = None) -> None:
        """Select the product, and tell the subscribers of it and of the sample that comes."""
        self.is_behind = look is not None and look.has_scans
        if look and not look.has_scans:
            self._timeline.caught_up_at = look.at
        if request.product and self._product_or_sole(request.product) != self.product:
            self._timeline.choose(request.product, look.at if look else time.monotonic())
            self._save()
            self._alarms.set("product", None)
            message = f"the product is now {self.product or 'recognised from each scan'}"
            self._alarms.notice("product", message, product=self.product)
            self._tell(None, {})
        if request.sample not in (None, CHECK_CELL_ID):
            self._tell(request.sample, request.tags)

    def release_used(self, except_for: str | None) -> None:
        """End used ids but the open lot's. One that was replaced keeps its earlier scans."""
        for entered in self._timeline.ids:
            is_held = entered.is_used and not entered.is_spent and entered.replaced_at == NEVER
            if is_held and entered.sample != except_for:
                entered.is_spent = True
                with suppress(StorageError):
                    self._save()

    def review(self) -> None:
        """Report each id that has expired unused, once."""
        now = time.monotonic()
        for entered in self._timeline.ids:
            has_expired = entered.expires_at < min(now, entered.replaced_at)
            if has_expired and not (entered.is_used or entered.is_reported):
                self._report_lost(entered, "id_expired", "expired unused")

    def require_product(self) -> str | None:
        """Return the selected product; None if the station is to recognise it."""
        if self.product is None and not self._config.identify:
            message = f"no product is selected; choose {' or '.join(self._config.products)}"
            self._alarms.set("product", message)
            raise InputError(message)
        return self.product

    def claim(self, reading: Reading, made: Span, request: Request) -> Label:
        """Label a scan. What ``request`` holds was entered for this very scan."""
        if made.earliest == -math.inf:
            made = Span(min(self._timeline.caught_up_at, made.latest), made.latest)
        selected = [request.product] if request.product else self._timeline.products_during(made)
        selected = list(dict.fromkeys(map(self._product_or_sole, selected)))
        product, doubt = match_product(selected, reading.product, self._config.products)
        if product is None and not self._config.identify:
            product = self.require_product()
            doubt = doubt or "no product was selected when the scan was made; scan again"

        before = msgspec.json.encode(self._timeline)
        entered, id_doubt, suspects = self._match(reading, made, request)
        for suspect in (each for each in suspects if not each.is_used):
            suspect.is_withdrawn = True
            self._report_lost(suspect, "id_lost", "could not be matched with a scan")
        if entered:
            self._use(entered, product)
        if reading.made and reading.is_last:
            self._timeline.catch_up(made.latest)
        if msgspec.json.encode(self._timeline) != before:
            self._stored = self._snapshot()
        self._named = (reading, entered) if entered else None

        sample = entered.sample if entered else reading.sample
        is_named = bool(entered or (sample and reading.is_named))
        if sample and sample.casefold() == CHECK_CELL_ID:
            sample = CHECK_CELL_ID
        elif self._is_stream(product) and not is_named:
            # Each file has another name, which would end the stream's lot with every scan.
            sample = None
        return Label(
            sample=sample,
            product=product,
            tags={**reading.tags, **(entered.tags if entered else {}), **request.tags},
            is_named=is_named,
            id_doubt=id_doubt,
            product_doubt=doubt,
        )

    def _match(self, reading: Reading, made: Span, request: Request) -> IdMatch:
        if request.sample is not None:
            given = self._note_id(request.sample, request.tags, time.monotonic())
            return confirm(self._timeline, reading, given)
        last, entered = self._named or (None, None)
        if last and last.made and (last.sample, last.made.latest) == (reading.sample, made.latest):
            # The rows that a file holds under one id stay together.
            return IdMatch(entered)
        return match_id(self._timeline, reading, made)

    def _note_id(self, sample: str, tags: Mapping[str, str], at: float) -> EnteredId:
        """Add an id, or renew the one that holds."""
        expires_at, entered = at + self._config.scan.id_expires_s, self.next_id
        if entered is None or entered.sample != sample:
            self._timeline.add(entered := EnteredId(sample, {}, at, expires_at))
        entered.expires_at, entered.tags = expires_at, plain_tags({**entered.tags, **tags})
        self.lost = None
        return entered

    def _use(self, entered: EnteredId, product: str | None) -> None:
        products = self._config.products
        # While the product is not recognised, the next probe may still tell.
        has_lots = any(products[name].lot for name in ([product] if product else products))
        entered.is_spent = entered.sample == CHECK_CELL_ID or not has_lots
        entered.is_used, entered.is_withdrawn = True, False
        if self.lost and self.lost["sample"] == entered.sample:
            self.lost = None

    def _report_lost(
        self, entered: EnteredId, code: Literal["id_expired", "id_lost"], what: str
    ) -> None:
        entered.is_reported = True
        self._stored = self._snapshot()
        self._store.remember("labels", self._stored)
        message = f"sample id {entered.sample} {what}; enter it again"
        self.lost = LostId(sample=entered.sample, time=timestamp(), message=message)
        self._alarms.notice(code, message, sample=entered.sample)

    def _tell(self, sample: str | None, tags: Mapping[str, str]) -> None:
        for subscriber in self._subscribers:
            subscriber(sample, self.product, tags)

    @property
    def _chosen(self) -> str | None:
        return self._timeline.choices[-1].product if self._timeline.choices else None

    def _is_stream(self, product: str | None) -> bool:
        rule = self._config.products[product].lot if product else None
        return bool(rule and rule.window_s)

    def _product_or_sole(self, chosen: str | None) -> str | None:
        products = self._config.products
        return (
            next(iter(products)) if len(products) == 1 else chosen if chosen in products else None
        )

    def _save(self) -> None:
        self._stored = self._snapshot()
        self._store.save(labels=self._stored)

    def _snapshot(self) -> dict[str, Any]:
        timeline = msgspec.to_builtins(self._timeline)
        return {"saved": clock.now(), "monotonic_s": time.monotonic(), "timeline": timeline}

    def _restore(self) -> None:
        if self._stored is None:
            # Release 0.1.0 kept only the product.
            product = self._store.recall("product")
            self._timeline = Timeline([Choice(-2 * NEVER, product)] if product else [])
            return
        self._timeline = msgspec.convert(self._stored["timeline"], Timeline)
        saved = self._stored["saved"]
        age_s = clock.age_s(saved)
        assumed_s = max(0, time.time() - saved["wall_s"]) if age_s is None else age_s
        self._timeline.shift(time.monotonic() - assumed_s - self._stored["monotonic_s"])
        entered = self.next_id
        # A stream's id holds until it is changed, so its age does not matter.
        if age_s is None and entered and not (entered.is_used and self._is_stream(self.product)):
            entered.is_withdrawn = True
            self._report_lost(entered, "id_lost", "was lost in a restart")
