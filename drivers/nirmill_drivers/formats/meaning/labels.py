"""What a header, a sheet's name or a format's text field says of the numbers under it."""

import re
import unicodedata
from functools import lru_cache

from nirmill_drivers.errors import InputError
from nirmill_drivers.formats.source import Source
from nirmill_drivers.spectra import AxisUnit, Quantity

# The first match counts.
_QUANTITY_WORDS = {
    r"absorban|absorption|extin[ck]tion|log.{0,4}1 ?/ ?[rt]|\babs\b|吸光": Quantity.ABSORBANCE,
    r"log\W*refl|log\W*transm": Quantity.ABSORBANCE,
    r"tgt\W+ref\W+%": Quantity.REFLECTANCE_PERCENT,
    r"kubelka": Quantity.KUBELKA_MUNK,
    r"% ?r\b|\br ?[(\[]?%|refl.*(%|percent)|(%|percent).?refl": Quantity.REFLECTANCE_PERCENT,
    r"% ?t\b|\bt ?[(\[]?%|transm.*(%|percent)|(%|percent).?transm": Quantity.TRANSMITTANCE_PERCENT,
    r"refle[ckt]t?an|refle(ct|x)ion|\brefl(ect)?\b|riflettan|transflect|反射": Quantity.REFLECTANCE,
    r"transmitt?an|transmission|透[射过]": Quantity.TRANSMITTANCE,
}
_UNIT_WORDS = {
    r"cm\W{0,3}[1¹]|/ ?cm|wave.?n(um|o)|wellenzahl|\bwn\b": AxisUnit.WAVENUMBER,
    r"(?<![a-z])nm\b|nanomet": AxisUnit.NM,
}
_MICROMETRES = re.compile(r"(?<![a-z])[uµμ]m\b|micro(n|met)", re.IGNORECASE)
_ACCENTS = re.compile("[\u0300-\u036f]")
_DETECTOR = re.compile(r"signal|intensit|\bcounts?\b|radiance|\b(ir)?rad\b|\b(dn|adc|scope)\b")
_REFERENCE = re.compile(
    r"((dark|black|white|reference|ref|wr|background|bkg|bg|blank|spectralon|dunkel|weiss|referenz"
    r"|noir|blanco?|branco|bianco|[oe]?scuro|referencia|riferimento|暗电流|白板|参比) ?)+"
    r"((current|scan|spectrum|tile|standard) ?)?"
)
_BY_PRODUCT = re.compile(r"raw( data| spectr\w+)?|std? ?dev|std|sd|error|noise|fwhm|bandwidth")


def key(name: str) -> str:
    """Reduce a name to its letters and digits: ``Sample ID`` gives ``sampleid``."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name))).casefold()


def quantity_named(label: str) -> Quantity | None:
    return _quantity_in(re.sub(r"\d{2,}", "0", _plain(label)))


# With their numbers removed, a large table's thousands of headings are only a few texts.
@lru_cache(maxsize=256)
def _quantity_in(text: str) -> Quantity | None:
    return next((found for words, found in _QUANTITY_WORDS.items() if re.search(words, text)), None)


def unit_named(label: str) -> tuple[AxisUnit | None, float]:
    """Return the unit that a label names, and the factor that brings its numbers to that unit."""
    text = _plain(label)
    if _MICROMETRES.search(text):
        return AxisUnit.NM, 1000.0
    return next((unit for words, unit in _UNIT_WORDS.items() if re.search(words, text)), None), 1.0


def names_detector_output(label: str) -> bool:
    return bool(_DETECTOR.search(_plain(label)))


def names_reference(label: str) -> bool:
    """Whether a label is that of a dark or white scan, though a sample may be called so too."""
    words = _words(label)
    if names_detector_output(label):
        return any(map(_REFERENCE.fullmatch, words.split()))
    return bool(_REFERENCE.fullmatch(words))


def names_raw_signal(label: str) -> bool:
    return names_detector_output(label) or names_reference(label)


def names_signal(label: str) -> bool:
    """Whether a label names something that instruments save beside the finished spectrum."""
    is_extra = names_raw_signal(label) or bool(_BY_PRODUCT.fullmatch(_words(label)))
    return is_extra and not quantity_named(label)


def raman_error(source: Source) -> InputError:
    return source.error("raman", "this is a Raman spectrum, not absorbance; use a NIR scan")


def _plain(label: str) -> str:
    letters = unicodedata.normalize("NFD", label[:200].casefold().replace("_", " "))
    return _ACCENTS.sub("", letters)


def _words(label: str) -> str:
    return " ".join(re.findall(r"[^\W\d]+", _plain(label)))
