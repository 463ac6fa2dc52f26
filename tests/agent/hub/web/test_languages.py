"""The catalogues, and how a page's language is chosen and spoken."""

import re

import pytest
from babel.dates import format_date
from babel.numbers import format_decimal
from markupsafe import Markup

from nirmill_agent.hub.web.display import text
from nirmill_agent.hub.web.display.language import Languages, _, fields_of, ngettext, speaking
from nirmill_agent.protocol.wire import decode, encode
from nirmill_drivers.problems import Problem
from tests.support.catalogues import LANGUAGES, WEB, catalogue_of, texts

TRANSLATED = """account base certificate fleet frame health history login lot lot_forms operator
    parts problem record set_up set_up_instrument sheet station summaries waiting"""
GERMAN = """\ufeffmsgid "Pass"
msgstr "<i>Grün</i>"

msgid "{time} ago"
msgstr "vor {time.__class__}"

msgid "Lot {id}"
msgstr "Partie <{id}>"
"""


@pytest.fixture(scope="module")
def wanted():
    return [entry for entry in texts() if entry.id]


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_catalogue_has_every_text_with_its_fields_and_no_other(language, wanted):
    catalogue = catalogue_of(language)
    for entry in wanted:
        own = catalogue.get(entry.id, entry.context)
        assert own, f"run python -m tests.support.catalogues, and translate {entry.id!r}"
        assert (own.id, own.fuzzy) == (entry.id, False)
        forms = own.string if entry.pluralizable else [own.string]
        english = entry.id[-1] if entry.pluralizable else entry.id
        assert all(form and fields_of(form) == fields_of(english) for form in forms), entry.id
    with speaking(Languages().named(language)):
        said = [ngettext("{n:,} lot", "{n:,} lots", n) for n in (1, 2)]
    forms = catalogue["{n:,} lot"].string
    assert said == [forms[0].format(n=1), forms[-1].format(n=2)]
    assert len(catalogue) == len(wanted) > 800


@pytest.mark.parametrize("name", TRANSLATED.split())
def test_no_template_of_those_pages_has_words_outside_the_catalogues(name):
    source = (WEB / "templates" / f"{name}.html").read_text()
    markup = re.sub(r"{{.*?}}|{%.*?%}|{#.*?#}", "", source, flags=re.DOTALL)
    shown = re.findall(r'(?:placeholder|title|aria-label|data-busy|data-label)="([^"]*)"', markup)
    words = re.findall(r"[A-Za-z]{2,}", " ".join([re.sub(r"<[^>]*>", "", markup), *shown]))
    assert set(words) <= {"nirmill", "mnt", "spectra", "Manage"}


@pytest.mark.parametrize(
    ("chosen", "accepted", "tag"),
    [
        (None, "es-MX,es;q=0.9,en;q=0.8", "es"),
        (None, "de, en;q=0.5, TH;q=0.7", "th"),
        (None, "en-GB,it;q=0.9", "en"),
        (None, "zh-Hans-CN", "zh"),
        (None, "vi;q=0, *", "en"),
        ("it", "es", "it"),
        ("../es", ";;q=x,", "en"),
    ],
)
def test_a_persons_choice_comes_before_the_browsers(chosen, accepted, tag):
    assert Languages().preferred(chosen, accepted).tag == tag


@pytest.mark.parametrize("language", LANGUAGES)
def test_numbers_and_dates_are_as_babel_has_them(language, time_zone):
    time_zone("UTC")
    with speaking(Languages().named(language)):
        assert text.figure(1234567.25, ",.2f") == format_decimal(1234567.25, locale=language)
        day, clock = text.local_time("2027-03-04T14:05:06.000Z").rsplit(" ", 1)
    month = format_date(text.date(2027, 3, 4), "MMM", language)
    assert (month in day, "2027" in day, clock) == (True, True, "14:05:06")


def test_a_reason_is_translated_by_its_code_and_its_users_words_stay():
    cause = Problem("lab_gave", "other words", name="moisture", number=14.47)
    reason = Problem("signed", "other words", change=cause, by="{Pass}", why="1.5")
    sent = Problem.read(decode(encode(reason.stated), dict))
    with speaking(Languages().named("es")):
        said = text.said(sent)
        assert text.said(Problem("lab_gave", "without arguments")) == "without arguments"
        assert text.said(Problem("of_a_plugin", "its words")) == "its words"
    assert ("humedad" in said, "14,47" in said, said.endswith("({Pass}: 1.5)")) == (True,) * 3


def test_a_mill_adds_a_language_or_mends_one_without_code(tmp_path, caplog):
    for name in ("de", "es", "nowhere"):
        (tmp_path / f"{name}.po").write_text(GERMAN, encoding="utf-8")
    (tmp_path / "it.po").write_text(GERMAN[1:], encoding="latin-1")
    languages = Languages(tmp_path)
    assert (languages.names["de"], "nowhere" in languages.names) == ("Deutsch", False)
    with speaking(languages.preferred(None, "de-AT")):
        assert (_("Pass"), _("Fail"), _("{time} ago", time="1 h")) == (
            "<i>Grün</i>",
            "Fail",
            "1 h ago",
        )
        assert _("Lot {id}", id=Markup("<b>7</b>")) == "Partie &lt;<b>7</b>&gt;"
    with speaking(languages.named("es")):
        assert (_("Pass"), _("Fail")) == ("<i>Grün</i>", catalogue_of("es")["Fail"].string)
    with speaking(languages.named("it")):
        assert _("Pass") == catalogue_of("it")["Pass"].string
    assert all(name in caplog.text for name in ("nowhere.po", "it.po", "{time} ago"))
