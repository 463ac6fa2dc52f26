import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nirmill_agent.hub.web.display import text, wording
from nirmill_agent.results.limits import decision_of
from tests.support.hub import measurement, result

PARTS = {
    "pass": measurement(),
    "unlimited": measurement(outcome=None),
    "fail": measurement(10, "fail"),
    "inconclusive": measurement(11.5, "inconclusive"),
    "outlier": measurement(13, "inconclusive", "outlier"),
    "invalid": measurement(None, "inconclusive", "invalid"),
}
VERDICTS = {"genuine": 0.4, "suspect": 1.4, None: None}


def combined(names, verdict="genuine"):
    """A result as release 0.1.0 sent it, with no decision."""
    status = next((name for name in ("invalid", "outlier") if name in names), "ok")
    check = {"verdict": verdict, "score": VERDICTS[verdict], "model": "m"}
    values = {f"target_{index}": PARTS[name] for index, name in enumerate(names)}
    return result(status=status, values=values, authenticity={"brand-a": check})


@pytest.mark.parametrize("verdict", VERDICTS)
def test_pages_repeat_the_decision_and_trust_no_part_of_a_doubtful_scan(verdict):
    for names in itertools.product(PARTS, repeat=2):
        shown = combined(names, verdict)
        assert wording.look_of(shown).tone == decision_of(shown), names
        if verdict and decision_of(shown) != "pass":
            assert wording.reasons(shown).first, names
        if shown["status"] != "ok":
            assert not any(reading.is_trusted for reading in wording.readings(shown))


def test_the_stations_decision_stands_whatever_the_parts_say():
    assert wording.look_of(result(decision="inconclusive")).word == "Inconclusive"


@pytest.mark.parametrize(
    ("names", "verdict", "word"),
    [
        (["pass"], "genuine", "Pass"),
        (["unlimited"], "genuine", "Genuine"),
        (["pass"], "suspect", "Suspect"),
        (["fail"], "suspect", "Fail"),
        (["outlier"], "suspect", "Outlier"),
        (["inconclusive", "fail"], "genuine", "Fail"),
        (["invalid"], None, "No reading"),
    ],
)
def test_the_word_for_a_result(names, verdict, word):
    assert wording.look_of(combined(names, verdict)).word == word


def test_one_reason_says_what_to_do_and_the_rest_follow():
    jargon = ["the sample is far from the centre (GH)", "no calibration sample is close (NH)"]
    first, others = wording.reasons(result(status="outlier", reasons=jargon))
    assert (first, len(others)) == ("The values are not reliable; scan again, or ask the lab.", 2)
    expired = [*jargon, "the white reference has expired; take a new one"]
    assert "take a new one" in wording.reasons(result(status="outlier", reasons=expired)).first


def test_the_value_that_failed_is_never_the_one_left_out():
    shown = combined(["pass"] * 5 + ["fail"])
    assert [reading.name for reading in wording.foremost(shown, 2)] == ["brand-a", "Target 5"]


def test_digits_follow_the_interval_and_the_limit_is_in_words():
    peak = measurement(2235.4, low=1950.2, high=2520.6, unit="cP")
    peak["limit"] = {"min": 1500.0, "max": 3000.0, "outcome": "pass"}
    found = wording.readings(result(values={"peak": peak, "pH": measurement(12.2345)}))
    assert [(each.name, each.value, each.interval, each.limit) for each in found] == [
        ("Peak", "2235", "1950 to 2521", "1500 to 3000 cP"),
        ("pH", "12.23", "11.98 to 12.48", "at least 11.5 %"),
    ]


@pytest.mark.parametrize(
    ("part", "note"),
    [
        (measurement(104.2), "over 100%"),
        (measurement(new_harvest=True), "No lab check"),
        (measurement(derived_from=["protein", "moisture"]), "From protein and moisture"),
    ],
)
def test_a_surprising_value_is_explained(part, note):
    assert note in wording.readings(result(values={"durum": part}))[0].note


def test_an_identity_shows_its_rivals_and_its_limit():
    limit = {"classes": ["Arborio"], "outcome": "fail"}
    part = {"identity": "Baldo", "probability": 0.9995, "candidates": ["Baldo", "Roma"]}
    shown = result(identity={"cultivar": part | {"model": "m", "limit": limit}}, decision="fail")
    reading = wording.readings(shown)[0]
    assert (reading.value, reading.unit, reading.note) == (
        "Baldo",
        "99% likely",
        "Could also be Roma.",
    )
    assert wording.reasons(shown).first == "Cultivar must be Arborio, but it looks like Baldo."


@given(st.floats(1e-5, 0.4), st.sampled_from([-1, 1]))
def test_rounding_never_moves_a_value_onto_or_across_its_limit(distance, side):
    part = measurement(11.5 + side * distance, low=5.0, high=18.0)
    [reading] = wording.readings(result(values={"protein": part}))
    assert (float(reading.value) - 11.5) * side > 0


@pytest.mark.parametrize(
    ("zone", "shown"),
    [
        ("UTC", "09:00:00 UTC"),
        ("Europe/Rome", "11:00:00 CEST (UTC+02:00)"),
        ("Asia/Kathmandu", "14:45:00 UTC+05:45"),
    ],
)
def test_local_time_names_its_zone(time_zone, zone, shown):
    time_zone(zone)
    assert text.local_time("2027-07-01T09:00:00.000Z", "zoned") == f"2027-07-01 {shown}"
