"""What a calibration is for."""

from typing import NamedTuple, Self
from urllib.parse import quote, unquote

from nirmill_agent.protocol.wire import is_name
from nirmill_drivers.errors import InputError
from nirmill_drivers.text import CONTROL

_MAX_KEY_LENGTH = 1000


class Place(NamedTuple):
    """One model of a product on a station. A first model has no ``slot``, maybe no station."""

    site: str
    station: str
    product: str
    slot: str

    @property
    def key(self) -> str:
        """Names it within its site, in a form that can be one level of a URL's path."""
        return "~".join(quote(part, safe="").replace("~", "%7E") for part in self[1:])

    @property
    def title(self) -> str:
        return f"{self.product} at {self.station or self.site}"

    @classmethod
    def of_key(cls, site: str, key: str) -> Self:
        return cls(site, *map(unquote, key.split("~")))

    @classmethod
    def parse(cls, site: str, key: str) -> Self:
        """As `of_key`, for what a visitor has sent."""
        if key.count("~") != 2 or len(key) > _MAX_KEY_LENGTH:
            raise InputError("bad_calibration_link", "this link names no calibration")
        place = cls.of_key(site, key)
        if not (is_name(site) and is_name(place.station or site)):
            raise InputError(
                "bad_place_name",
                "a site or station may hold only letters, digits, '.', '-' and '_'",
            )
        if not place.product or CONTROL.search("".join(place[1:])):
            raise InputError("product_not_named", "give the product a name")
        return place
