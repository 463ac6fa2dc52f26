"""Which load is at the pit: the product and the ids that are entered, until they are used up."""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Literal

from msgspec.structs import replace

from nirmill_agent.codes import CHECK_CELL_ID, plain_tags, product_named, read_code
from nirmill_agent.protocol.health import LostId
from nirmill_agent.protocol.results import LotProgress
from nirmill_agent.protocol.wire import timestamp
from nirmill_agent.results.lots.record import LotRecord
from nirmill_agent.results.rules import Rules
from nirmill_agent.station import clock
from nirmill_agent.station.alarms import Alarms
from nirmill_agent.station.config.settings import StationConfig
from nirmill_agent.station.journal.journal import Journal
from nirmill_agent.station.journal.store import StorageError
from nirmill_agent.station.lots import amending, matching
from nirmill_agent.station.lots.ledger import Ledger
from nirmill_agent.station.lots.matching import Entry, Request
from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem

#: Selecting this leaves the product to the station's identity model.
AUTOMATIC = "auto"
_REMEMBERED_ENTRIES = 24


class Pit:
    def __init__(
        self, config: StationConfig, ledger: Ledger, journal: Journal, alarms: Alarms
    ) -> None:
        self.config, self.ledger, self.journal, self._alarms = config, ledger, journal, alarms
        self.products = ledger.stored.products
        self.lost: LostId | None = None

    @property
    def entry(self) -> Entry:
        return self.ledger.state.entries[-1]

    @property
    def product(self) -> str | None:
        return self.product_or_sole(self.entry.product)

    @property
    def lot(self) -> LotRecord | None:
        return self.ledger.state.lots.get(self.entry.lot or "")

    @property
    def entered(self) -> LotRecord | None:
        """The lot whose id a scan would get now."""
        return self.lot if self.entry.is_entered else None

    @property
    def next_sample(self) -> str | None:
        sample = self.entered.sample if self.entered else None
        return CHECK_CELL_ID if self.entry.is_check else sample

    @property
    def is_waiting(self) -> bool:
        """Whether an id has been entered, and no scan has used it yet."""
        return self.entry.is_check or bool(self.entered and not self.entered.is_changed)

    @property
    def left_s(self) -> float:
        """The time until the id expires, or the lot times out. A stream waits for ever."""
        lot = self.lot
        if self.is_waiting:
            life_s = self.config.scan.id_expires_s
        elif lot and (lot.rule.timeout_s or not lot.is_stream):
            life_s = lot.timeout_s
        else:
            return math.inf
        age_s = clock.age_s(self.ledger.state.touched)
        return -math.inf if age_s is None else life_s - age_s

    def request(self, product: str | None, code: str | None, tags: Mapping[str, str]) -> Request:
        """Check what was entered. ``code`` is a sample id, or a code that names a product."""
        products = [*self.products]
        products += [AUTOMATIC] if self.config.identify and AUTOMATIC not in products else []
        meaning = read_code(code, products) if code is not None else {}
        product = product and product_named(product, products)
        if product and meaning.get("product", product) != product:
            raise InputError(
                "two_products",
                "{code} and {product} are two products; give one",
                code=code,
                product=product,
            )
        product = meaning.get("product", product)
        rules = self.products.get(product or self.product or "") or Rules()
        return Request(product, meaning.get("sample"), rules.plain_tags(plain_tags(tags)))

    def require_product(self) -> str | None:
        """Return the selected product; None if the station is to recognise it."""
        if self.product is None and not self.config.identify:
            message = Problem(
                "no_product_selected",
                "no product is selected; choose {products}",
                products=" or ".join(self.products)
                or Problem("none_yet", "one, once it is pushed"),
            )
            self._alarms.set("product", message)
            raise InputError(message)
        return self.product

    def enter(
        self, request: Request, at: float, is_caught_up: bool, to_scan: bool
    ) -> LotRecord | None:
        """Select the product and name the next load, as of the `time.monotonic` ``at``.

        Return the lot that the id meant. If that is not `entered` now, it was only given the tags.
        """
        self.review()
        before, at = self.product, max(at, self.entry.at)
        with self.ledger.changing():
            entered = self._enter(request, at, to_scan)
            if is_caught_up:
                self.ledger.catch_up(at)
        if self.product != before:
            self._alarms.set("product", None)
            message = Problem(
                "product_selected",
                "the product is now {product}",
                product=self.product or Problem("each_recognised", "recognised from each scan"),
            )
            self._alarms.notice("product", message, product=self.product)
        return entered

    def prepare_for(self, product: str, is_removed: bool) -> None:
        """Refuse to remove a product in use. A sole product stays selected when another comes."""
        in_use = {self.product, *(lot.product for lot in self.ledger.state.lots.values())}
        if is_removed and product in in_use:
            raise InputError(
                "product_in_use",
                "{product} is in use, so it cannot be removed; select another one first",
                product=product,
            )
        if product not in self.products:
            with self.ledger.changing():
                for entry in self.ledger.state.entries:
                    entry.product = self.product_or_sole(entry.product)
            self._alarms.set("product", None)

    def catch_up(self, at: float) -> None:
        """Close the lots left behind, since every scan from before ``at`` has its result."""
        if self.ledger.is_behind:
            with suppress(StorageError), self.ledger.changing():
                self.ledger.catch_up(at)

    def close(self, sample: str | None) -> LotProgress:
        """Close the open lot on command, provided that it is that of ``sample``."""
        with self.ledger.changing():
            if not ((lot := self.lot) and lot.is_changed):
                raise InputError("no_open_lot", "no lot is open")
            if sample is not None and not lot.is_named(sample):
                raise InputError(
                    "another_lot_open",
                    "the open lot is {open_sample}, not {sample}",
                    open_sample=lot.sample,
                    sample=sample,
                )
            self.ledger.close(lot, "command", tell_plc=True)
        return lot.progress()

    def review(self) -> None:
        """Give up an id or a lot that has waited too long, or whose journal has ended."""
        with suppress(StorageError):
            self.ledger.restore()
            lot, left_s = self.lot, self.left_s
            is_cut_off = lot and lot.scans and lot.scans_journal != self.journal.current.id
            if left_s > 0 and not is_cut_off:
                return
            with self.ledger.changing():
                if left_s == -math.inf and self.next_sample:
                    self.lose(
                        "id_lost", Problem("restarted", "was lost in a restart"), time.monotonic()
                    )
                elif self.is_waiting:
                    self.lose("id_expired", Problem("unused", "expired unused"), time.monotonic())
                elif lot:
                    self.ledger.close(lot, "timeout", tell_plc=not is_cut_off)

    def lose(self, code: Literal["id_expired", "id_lost"], what: str, at: float) -> None:
        """Take the next id back, so that it cannot land on another truck, and say so."""
        sample, entry = str(self.next_sample), self.entry
        lot = entry.lot if entry.is_check else None
        self._append(replace(entry, at=max(at, entry.at), lot=lot, is_check=False))
        self.ledger.state.touched = clock.now()
        message = Problem("id_lost", "sample id {id} {what}; enter it again", id=sample, what=what)
        self.lost = LostId(sample=sample, time=timestamp(), message=message, problem=message.stated)
        self._alarms.notice(code, message, sample=sample)

    def product_or_sole(self, chosen: str | None) -> str | None:
        """A station with one product needs no choice."""
        if len(self.products) == 1:
            return next(iter(self.products))
        return chosen if chosen in self.products else None

    def _enter(self, request: Request, at: float, to_scan: bool) -> LotRecord | None:
        old, new = self.entry, replace(self.entry)
        lot = present = self.entered
        if request.tags and request.sample is None and (lot or not to_scan):
            # Once a truck is being probed, tags without an id may well be the next one's.
            if not lot or (lot.is_changed and request.tags.items() - lot.tags.items()):
                raise InputError("tags_need_id", "tags belong to a sample; enter its id with them")
            request = request._replace(sample=lot.sample)
        if request.product and self.product_or_sole(request.product) != self.product:
            new.product = request.product
            new.lot = None if self.lot and self.lot.is_changed else new.lot
        if request.sample == CHECK_CELL_ID:
            new.is_check = True
        elif request.sample:
            lot, is_next = self._meant(request, self.product_or_sole(new.product), to_scan)
            amending.tag(self.ledger, lot, request.tags, request.once)
            if not is_next:
                return lot
            new.lot, new.is_entered, new.is_check = lot.id, True, False
        # With the trigger "presence", this has the id of a measured sample until it is lifted.
        on_window = self.journal.store.recall("on_window")
        if lot is not present and not to_scan and on_window in ([None], [request.sample]):
            # The id is probably meant for the sample that lies there, and would land on the next.
            raise InputError(
                "id_too_late",
                "sample id {sample} came after the sample on the window was measured; "
                "lift the sample, enter the id, and put it back",
                sample=request.sample,
            )
        if (new.lot, new.product) != (old.lot, old.product) or lot is not present:
            self.ledger.verdict = None
            self.ledger.at_pit = new.lot if new.lot == self.ledger.at_pit else None
        if new != old or lot is not present:
            self._append(replace(new, at=at))
        if request.sample:
            self.ledger.state.touched, self.lost = clock.now(), None
        return self.entered

    def _meant(
        self, request: Request, product: str | None, to_scan: bool
    ) -> tuple[LotRecord, bool]:
        """Return the lot that an id means, and whether it is to be probed next."""
        ledger, tags = self.ledger, request.tags
        if request.retest:
            known = amending.find(ledger, str(request.sample), tags, is_scanned=True)
            if not (request.once and known.retests and matching.is_repeat(known)):
                return self._retest(known, product if request.product is None else None), True
        named = ledger.named(request.sample, with_singles=not to_scan)
        lot = matching.visit_among((it for it in named if it.is_of(request.product)), tags)
        if lot and lot is not self.lot and not to_scan:
            # To enter an unfinished lot again just as before is to go on probing it.
            is_resumed = not (request.once or lot.was_complete or tags.items() - lot.tags.items())
            to_scan = is_resumed and (ledger.is_open(lot) or self.is_probed_on(lot, tags))
            if not to_scan and matching.is_late_news(lot, request, self.lot is not None):
                return lot, False
        if lot and lot.is_of(product) and ledger.is_open(lot):
            return lot, True
        if lot and lot.is_of(product) and to_scan and self.is_probed_on(lot, tags):
            return ledger.open(lot), True
        return ledger.open(LotRecord(sample=request.sample, tags={})), True

    def is_probed_on(self, lot: LotRecord, tags: Mapping[str, str], time: str = "") -> bool:
        """Whether a probe that is made at ``time``, or now, is a further one of a closed lot."""
        is_last = lot.id == self.ledger.state.shown or lot.history
        is_here = lot.scans_journal == self.journal.current.id
        return is_here and matching.is_probed_on(lot, tags, time or timestamp(), is_last)

    def _retest(self, lot: LotRecord, selected: str | None) -> LotRecord:
        if lot.is_stream:
            raise InputError(
                "stream_not_retested", "{lot} is a stream, which cannot be tested again", lot=lot
            )
        if not lot.is_of(selected):
            raise InputError(
                "retest_of_other_product",
                "{lot} is {product}, but {selected} is selected; name the product",
                lot=lot,
                product=lot.product,
                selected=selected,
            )
        if self.ledger.is_open(lot):
            self.ledger.close(lot, "command")
        return self.ledger.open(lot.for_retest())

    def _append(self, entry: Entry) -> None:
        self.ledger.state.entries = [*self.ledger.state.entries[1 - _REMEMBERED_ENTRIES :], entry]
