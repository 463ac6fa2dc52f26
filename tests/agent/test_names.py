"""Names in their normal spelling, in any script."""

import pytest

from nirmill_agent.codes import plain_tags, read_code
from nirmill_drivers.errors import InputError
from nirmill_drivers.text import isolated


@pytest.mark.parametrize("name", ["علی\u200cرضا", "ශ්\u200dරී ලංකා", "ข้าวหอมมะลิ"])
def test_joiners_stay_and_pasted_direction_marks_go(name):
    assert plain_tags({"supplier": f"\u202b{name}\u200f\u202c "}) == {"supplier": name}
    assert read_code(f"\u200e{name}", []) == {"sample": name}


@pytest.mark.parametrize(("text", "cause"), [("a\x1b[2Jb", "U.001B"), ("\u200c", "1 to 256")])
def test_what_cannot_be_a_name_is_refused_under_its_field(text, cause):
    with pytest.raises(InputError, match=f"the tag supplier .*{cause}"):
        plain_tags({"supplier": text})


def test_each_arabic_name_in_a_sentence_is_fenced_off_by_itself():
    said = isolated("now sample شحنة 7, not شحنة 8 (أحمد: خطأ).")
    assert said.translate({0x2067: "<", 0x2069: ">"}) == (
        "now sample <شحنة 7>, not <شحنة 8> (<أحمد>: <خطأ>)."
    )
    assert isolated(said) == said
