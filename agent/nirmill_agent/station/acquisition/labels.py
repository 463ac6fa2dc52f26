"""The selected product, and the sample id that waits for the next scan."""

import time

from nirmill_agent.station.alarms import Alarms
from nirmill_agent.station.config.settings import StationConfig
from nirmill_agent.station.journal.store import Store
from nirmill_drivers.errors import InputError

PRODUCT_PREFIX = "product:"
#: A scan under this sample id is one of the check cell.
CHECK_CELL_ID = "check-cell"
_MAX_ID_LENGTH = 256


def sample_id(text: str) -> str:
    """Return ``text`` without its surrounding space, if it can be an id."""
    if not (0 < len(text.strip()) <= _MAX_ID_LENGTH and text.strip().isprintable()):
        raise InputError(f"a sample id needs 1 to {_MAX_ID_LENGTH} printable characters")
    return text.strip()


class Labels:
    """An id is used once, by a scan that began after it was given, and only for a while."""

    def __init__(self, config: StationConfig, store: Store, alarms: Alarms) -> None:
        self._products = list(config.products)
        self._expires_s = config.scan.id_expires_s
        if config.scan.trigger != "presence":
            store.remember("on_window", None)
        self._store = store
        self._alarms = alarms
        self._waiting: tuple[str, float] | None = None

    @property
    def product(self) -> str | None:
        if len(self._products) == 1:
            return next(iter(self._products))
        chosen: str | None = self._store.recall("product")
        return chosen if chosen in self._products else None

    @property
    def sample(self) -> str | None:
        """The id that waits, unless it has just expired."""
        if self._waiting and time.monotonic() - self._waiting[1] > self._expires_s:
            unused, self._waiting = self._waiting[0], None
            self._alarms.notice("id_expired", f"sample id {unused} expired unused; enter it again")
        return self._waiting[0] if self._waiting else None

    @property
    def on_window(self) -> list[str | None] | None:
        """In a list, the id of a sample that has its result but has not been taken off."""
        reported: list[str | None] | None = self._store.recall("on_window")
        return reported

    def window_cleared(self) -> None:
        if self.on_window is not None:
            self._store.save(on_window=None)

    def require_product(self) -> str:
        if self.product is None:
            message = (
                f"no product is selected; choose {' or '.join(self._products)} with: "
                "nirmill label --product NAME"
            )
            self._alarms.set("product", message)
            raise InputError(message)
        return self.product

    def select(self, product: str) -> None:
        if product not in self._products:
            raise InputError(
                f"there is no product {product!r}; choose {' or '.join(self._products)}"
            )
        if product != self.product:
            self._store.save(product=product)
            self._alarms.set("product", None)
            self._alarms.notice("product", f"the product is now {product}", product=product)

    def expect(self, text: str) -> None:
        sample = sample_id(text)
        if self.on_window in ([None], [sample]):
            # It is probably meant for that sample, and would land on the next one.
            raise InputError(
                f"sample id {sample} came after the sample on the window was measured; "
                "lift the sample, enter the id, and put it back"
            )
        self._waiting = sample, time.monotonic()

    def claim(self, scan_began: float) -> str | None:
        sample = self.sample
        if self._waiting is None or self._waiting[1] > scan_began:
            return None
        self._waiting = None
        return sample

    def take_barcode(self, code: str) -> None:
        """Act on ``product:NAME``, or else on a sample id."""
        if code.lower().startswith(PRODUCT_PREFIX):
            name = code[len(PRODUCT_PREFIX) :].strip()
            # Code 39 has capitals only.
            self.select(next((p for p in self._products if p.lower() == name.lower()), name))
        else:
            self.expect(CHECK_CELL_ID if code.lower() == CHECK_CELL_ID else code)
