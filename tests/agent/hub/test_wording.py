import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nirmill_agent.hub.web import wording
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
    status = next((name for name in ("invalid", "outlier") if name in names), "ok")
    check = {"verdict": verdict, "score": VERDICTS[verdict], "model": "m"}
    values = {f"target_{index}": PARTS[name] for index, name in enumerate(names)}
    return result(status=status, values=values, authenticity={"brand-a": check})


@pytest.mark.parametrize("verdict", VERDICTS)
def test_only_a_result_without_any_doubt_shows_as_a_pass(verdict):
    for names in itertools.product(PARTS, repeat=2):
        shown = combined(names, verdict)
        is_sound = verdict == "genuine" and set(names) <= {"pass", "unlimited"}
        assert (wording.overall(shown).tone == "pass") == is_sound, names
        if verdict and not is_sound:
            assert wording.overall(shown).why, names
        if shown["status"] != "ok":
            assert all(reading.look.tone != "pass" for reading in wording.readings(shown))


@pytest.mark.parametrize(
    ("names", "verdict", "word"),
    [
        (["pass"], "genuine", "Pass"),
        (["unlimited"], "genuine", "Genuine"),
        (["pass", "outlier"], "genuine", "Outlier"),
        (["outlier"], "suspect", "Suspect"),
        (["inconclusive", "fail"], "genuine", "Fail"),
        (["invalid"], None, "No reading"),
    ],
)
def test_the_worst_part_names_the_result(names, verdict, word):
    assert wording.overall(combined(names, verdict)).word == word


def test_a_fault_of_the_station_is_not_blamed_on_the_sample():
    withheld = {"brand-a": {"verdict": "suspect", "score": 0.4, "model": "m"}}
    doubted = result(status="outlier", reasons=["expired"], values={}, authenticity=withheld)
    look = wording.overall(doubted)
    assert (look.word, look.why[1:]) == ("Outlier", ("Expired.",))


def test_digits_follow_the_interval_and_the_limit_is_in_words():
    peak = measurement(2235.4, low=1950.2, high=2520.6, unit="cP")
    peak["limit"] = {"min": 1500.0, "max": 3000.0, "outcome": "pass"}
    first, second = wording.readings(result(values={"peak": peak, "pH": measurement(12.2345)}))
    assert first[:5] == ("Peak", "2235", "cP", "1950 to 2521", "1500 to 3000 cP")
    assert second[:5] == ("pH", "12.23", "%", "11.98 to 12.48", "at least 11.5 %")


@given(st.floats(1e-5, 0.4), st.sampled_from([-1, 1]))
def test_rounding_never_moves_a_value_onto_or_across_its_limit(distance, side):
    part = measurement(11.5 + side * distance, low=5.0, high=18.0)
    [reading] = wording.readings(result(values={"protein": part}))
    assert (float(reading.value) - 11.5) * side > 0
