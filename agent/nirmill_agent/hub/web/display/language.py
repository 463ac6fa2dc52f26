"""The language of a page: its words from a gettext catalogue, and its numbers and dates."""

import io
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import date
from gettext import GNUTranslations, NullTranslations
from pathlib import Path
from string import Formatter
from typing import TYPE_CHECKING, Any

from markupsafe import Markup, escape

from nirmill_drivers.problems import Problem

if TYPE_CHECKING:
    # Babel's tables take memory, which a hub that speaks only English does not need.
    from babel.messages import Message

log = logging.getLogger(__name__)

SHIPPED = Path(__file__).parents[1] / "languages"
#: The gettext context of the names of values and tags. A problem's context is its code.
NAME = "name of a value"
_OWN_NAMES = {
    "en": "English",
    "es": "Español",
    "it": "Italiano",
    "th": "ไทย",
    "vi": "Tiếng Việt",
    "zh": "中文",
}


class Language:
    """The base class is English, with ISO dates."""

    def __init__(self) -> None:
        #: For the lang attribute in HTML.
        self.tag = "en"
        self.texts = NullTranslations()
        self._problems: dict[str, str] = {}
        self._marks: dict[int, str] = {}

    def day(self, day: date, with_year: bool = True) -> str:
        return f"{day:%Y-%m-%d}" if with_year else f"{day:%m-%d}"

    def digits(self, text: str) -> str:
        """Respell a number that Python has formatted."""
        return text.translate(self._marks)

    def name(self, name: str) -> str | None:
        """Translate the name of a value or a tag, if it is one of the usual ones."""
        found = self.texts.pgettext(NAME, name)
        return None if found == name else found

    def said(self, text: str) -> str:
        """Translate a problem by its code. Other text, and an unknown code, stay as they are."""
        if not (isinstance(text, Problem) and self._problems):
            return text
        arguments = {key: self._argument(key, it) for key, it in text.arguments.items()}
        if text.code == "list":
            return str(arguments.pop("separator")).join(map(str, arguments.values()))
        # A station of another release may give a code other arguments.
        with suppress(KeyError, ValueError, TypeError):
            return self._format(self._problems[text.code], arguments)
        return text

    def filled(self, words: str, arguments: Mapping[str, Any]) -> str:
        """Fill in the fields. If an argument is markup, escape the rest and return markup."""
        if not arguments:
            return words.format()
        said = {key: self.said(it) for key, it in arguments.items()}
        if not any(isinstance(it, Markup) for it in said.values()):
            return self._format(words, said)
        safe = {key: escape(it) if isinstance(it, str) else it for key, it in said.items()}
        return Markup(self._format(str(escape(words)), safe))

    def _format(self, words: str, arguments: Mapping[str, Any]) -> str:
        return words.format_map(arguments)

    def _argument(self, key: str, value: Any) -> Any:
        is_name = key in ("name", "target", "subject", "role") and isinstance(value, str)
        return (is_name and self.name(value)) or self.said(value)


class _Translated(Language, Formatter):
    def __init__(self, code: str, files: Sequence[Path]) -> None:
        """An entry of a later file takes the place of an earlier one."""
        from babel import Locale, numbers
        from babel.messages import Catalog, mofile, pofile

        super().__init__()
        self.tag, self._locale = code.replace("_", "-"), Locale.parse(code)
        marks = numbers.get_decimal_symbol(self._locale), numbers.get_group_symbol(self._locale)
        self._marks = dict(zip(map(ord, ".,"), marks, strict=True))
        merged = Catalog(self._locale, fuzzy=False)
        for file in files:
            text = io.StringIO(file.read_text(encoding="utf-8-sig"))
            catalogue = pofile.read_po(text, self._locale, abort_invalid=True)
            if file == files[0]:
                # Its header says which plural form each number takes.
                merged.mime_headers = catalogue.mime_headers
            for entry in catalogue:
                if entry.id and not entry.fuzzy and _is_usable(entry, file):
                    merged.delete(entry.id, entry.context)
                    merged[entry.id] = entry
        self._problems = {it.context: str(it.string) for it in merged if it.context}
        mofile.write_mo(compiled := io.BytesIO(), merged)
        self.texts = GNUTranslations(io.BytesIO(compiled.getvalue()))

    def day(self, day: date, with_year: bool = True) -> str:
        """The month has its name, so that nobody takes it for the day."""
        from babel.dates import format_date

        pattern = self._locale.datetime_skeletons["yMMMd" if with_year else "MMMd"]
        return format_date(day, pattern.pattern, self._locale)

    def format_field(self, value: Any, format_spec: str) -> str:
        text = format(value, format_spec)
        return self.digits(text) if isinstance(value, int | float) else text

    def _format(self, words: str, arguments: Mapping[str, Any]) -> str:
        return self.vformat(words, (), arguments)


ENGLISH = Language()
_spoken = ContextVar("language", default=ENGLISH)
spoken = _spoken.get


class Languages:
    """Those that come with nirmill, and a mill's ``own``. A catalogue is named like ``es.po``."""

    def __init__(self, own: Path | None = None) -> None:
        self._files: dict[str, list[Path]] = {}
        self._loaded = {"en": ENGLISH}
        for file in (it for folder in (SHIPPED, own) if folder for it in folder.glob("*.po")):
            self._files.setdefault(file.stem.replace("-", "_"), []).append(file)
        #: By code, each language's name in that language.
        self.names = dict(_OWN_NAMES)
        for code in sorted(code for code, files in self._files.items() if files[-1].parent == own):
            self._load_own(code)

    def named(self, code: str) -> Language:
        if code in self.names and code not in self._loaded:
            self._loaded[code] = _Translated(code, self._files[code])
        return self._loaded.get(code, ENGLISH)

    def preferred(self, chosen: str | None, accepted: str) -> Language:
        """Take a person's choice, or else the best of a browser's ``Accept-Language``."""
        ranked = re.findall(r"([a-zA-Z][\w-]*)(?:\s*;\s*q=([01](?:\.\d*)?))?", accepted[:500])
        ranked.sort(key=lambda each: -float(each[1] or 1))
        tags = (tag.replace("-", "_").lower() for tag, weight in ranked if float(weight or 1))
        known = {code.lower(): code for code in self.names}
        wanted = (known.get(it) for tag in tags for it in (tag, tag.partition("_")[0]))
        return self.named(next((it for it in (chosen, *wanted) if it and it in self.names), "en"))

    def _load_own(self, code: str) -> None:
        """A faulty catalogue must not take the pages down."""
        from babel import Locale, UnknownLocaleError
        from babel.messages.pofile import PoFileError

        try:
            self._loaded[code] = _Translated(code, self._files[code])
        except (OSError, ValueError, PoFileError, UnknownLocaleError) as error:
            log.warning("%s is not used: %s", self._files[code].pop(), error)
        else:
            self.names.setdefault(code, Locale.parse(code).display_name or code)


@contextmanager
def speaking(language: Language) -> Iterator[None]:
    token = _spoken.set(language)
    try:
        yield
    finally:
        _spoken.reset(token)


def _(words: str, /, **arguments: Any) -> str:
    """``words`` is a literal with a ``{field}`` for each argument."""
    return spoken().filled(spoken().texts.gettext(words), arguments)


def ngettext(one: str, many: str, n: int, /, **arguments: Any) -> str:
    return spoken().filled(spoken().texts.ngettext(one, many, n), arguments | {"n": n})


def fields_of(words: str) -> set[tuple[str | None, ...]]:
    return {field[1:] for field in Formatter().parse(words) if field[1] is not None}


def _is_usable(entry: "Message", file: Path) -> bool:
    """A translation may hold only the fields of its English, so it can never fail on a page."""
    english = entry.id if isinstance(entry.id, str) else entry.id[-1]
    forms = [entry.string] if isinstance(entry.string, str) else list(entry.string or [""])
    with suppress(ValueError):
        if all(fields_of(form) <= fields_of(english) for form in forms):
            return all(forms)
    log.warning("%s: the translation of %r has other {fields}, and is not used", file, english)
    return False
