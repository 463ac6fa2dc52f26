"""What a lab value is: its unit, and whether it changes with the moisture basis."""

import re
import unicodedata
from dataclasses import dataclass

# For each kind of quantity, each unit's size. The first spelling of a unit is the one shown.
_VISCOSITY = {"cP": 1.0, "mPa·s": 1.0, "RVU": 12.0}
_MASS_FRACTION = {"%": 1.0, "g/100g": 1.0, "g/kg": 0.1, "mg/g": 0.1, "mg/100g": 1e-3}
_MASS_FRACTION |= {"mg/kg": 1e-4, "µg/g": 1e-4, "ppm": 1e-4}
# Brabender units have no fixed size in cP.
_SCALES = (_VISCOSITY, _MASS_FRACTION, {"BU": 1.0})
_SYNONYMS = {"pct": "%", "percent": "%", "%w/w": "%", "%m/m": "%", "ug/g": "µg/g", "cps": "cP"}

_CONSTITUENT = re.compile(
    r"(roh)?prot(e[iy]n[aes]*)?|(roh)?eiweiss|eiwit|bia.ko|белок|протеин|(粗)?蛋白(质|質)?|nitrogen"
    r"|ash|(roh)?asche|cendres?|cenizas?|cinzas?|ceneri|зола|зольность|灰分"
    r"|fat|oil|lipids?|(roh)?fett|ol|huile|grasa|aceite|жир|脂肪"
    r"|starch|starke|amidon|almidon|amido|крахмал|(直链)?淀粉|am[iy]los[ae]|amylopectin"
    r"|gluten|glutine|(feucht)?kleber|клеиковина|fib(er|re|ra)s?|(roh)?faser|[an]df"
    r"|sugars?|sucrose|(beta)?glucans?|arabinoxylans?"
)
# Words that leave a constituent a constituent, unlike "index" or "digestibility".
_QUALIFIER = re.compile(
    r"crude|total|wet|dry|damaged?|apparent|dietary|beta|grain|flour|kernel|wheat|rice"
    r"|brute?|bruta|cruda|humide|\d+"
)
_MOISTURE = re.compile(
    r"moist(ure)?|mc|water|h2o|feucht(e|igkeit)|wasser(gehalt)?|humidit[ey]|humedad|umidade"
    r"|umidita|vocht|wilgotnosc|nem|влажность|влага|水分"
)


@dataclass(frozen=True)
class Analyte:
    """``moisture_basis`` is in % moisture; None for values as they are, or of unknown basis."""

    name: str
    unit: str | None = None
    moisture_basis: float | None = None

    @property
    def is_viscosity(self) -> bool:
        """A viscosity's basis is set by how much flour is weighed in, and never converted."""
        return is_viscosity_unit(self.unit)


def words_of(name: str) -> list[str]:
    """Split a name into words, without case or accents."""
    letters = unicodedata.normalize("NFKD", name.casefold())
    return re.findall(r"[^\W_]+", "".join(c for c in letters if not unicodedata.combining(c)))


def standard_unit(unit: str) -> str:
    """Spell a known unit one way, and leave any other as it is."""

    def key(text: str) -> str:
        return re.sub(r"[\s.·*]", "", unicodedata.normalize("NFKC", text)).casefold()

    known = {key(name): name for scale in _SCALES for name in scale} | _SYNONYMS
    return known.get(key(unit), unit.strip())


def is_viscosity_unit(unit: str | None) -> bool:
    return standard_unit(unit or "") in (*_VISCOSITY, "BU")


def unit_factor(given: str, wanted: str) -> float | None:
    """Return what turns values in the ``given`` unit into ``wanted``; None if nothing does."""
    given, wanted = standard_unit(given), standard_unit(wanted)
    if given.casefold() == wanted.casefold():
        return 1.0
    both = (scale for scale in _SCALES if given in scale and wanted in scale)
    return next((scale[given] / scale[wanted] for scale in both), None)


def is_moisture(bare_name: str) -> bool:
    return _is_named(bare_name, _MOISTURE)


def is_mass_fraction(bare_name: str, unit: str | None) -> bool:
    """Whether a value is plainly a share of the sample's mass, other than its water.

    Percent alone is no evidence: germination and water absorption are in percent too.
    """
    unit = unit and standard_unit(unit)
    if is_moisture(bare_name) or (unit and unit not in _MASS_FRACTION):
        return False
    return _is_named(bare_name, _CONSTITUENT) or unit not in (None, "", "%")


def _is_named(bare_name: str, pattern: re.Pattern[str]) -> bool:
    words = [word for word in words_of(bare_name) if not _QUALIFIER.fullmatch(word)]
    return bool(words) and all(map(pattern.fullmatch, words))
