from datetime import date, timedelta
from types import SimpleNamespace

import pytest

from nirmill_agent.model import Prediction
from nirmill_agent.model.checks import check_from, cover_of, harvests_checked_by
from nirmill_agent.model.dating import whens_of
from nirmill_agent.model.drift import DriftWatch
from nirmill_agent.model.harvest import When, harvest_name, last_start, today
from nirmill_drivers.formats import Table


def names(**columns):
    rows = len(next(iter(columns.values())))
    return [when.name for when in whens_of(Table(["a"] * rows, columns, "table"))]


def test_column_comes_before_time_before_today():
    columns = {"Crop year": ["2019", "", ""], "time": ["2021-03-01T08:00:00Z", "14.08.2022", ""]}
    assert names(**columns) == ["2019", "2022", str(today().year)]


def test_a_measurement_named_after_the_harvest_is_not_the_harvest():
    assert names(harvest_moisture=["14.2"]) == [str(today().year)]


def day(text):
    return date.fromisoformat(text)


def checks(harvest, scanned, learnt=None):
    """The checks that ten samples give."""
    whens = [When(harvest, scanned and day(scanned))] * 10
    [name] = set(harvests_checked_by(whens))
    return {name: check_from(whens, {"protein": [day(scanned or learnt)] * 10}, False)}


@pytest.mark.parametrize(
    ("made", "scan", "is_covered"),
    [
        (("", "2026-01-10"), When("", day("2026-05-10")), True),
        (("", "2026-01-10"), When("", day("2026-05-11")), False),
        (("", "2026-01-10"), When("", day("2026-08-01")), False),
        (("", "2026-08-01"), When("", day("2026-01-10")), False),
        (("", "2026-12-10"), When("", day("2027-01-10")), True),
        (("", "2026-12-10"), When("2027", day("2027-01-10")), False),
        (("", "2026-06-10"), When("", day("2026-07-02"), day("2026-07-01")), False),
        (("", "2026-07-01"), When("", day("2026-07-02"), day("2026-07-01")), True),
        (("", "2026-07-01"), When("", day("2026-07-02"), is_drifting=True), False),
        (("winter", "2026-08-01"), When("winter", day("2026-09-01")), True),
        (("winter", "2026-08-01"), When("winter", day("2027-08-01")), False),
        (("winter", None, "2020-08-01"), When("winter"), False),
        (("2026", None, "2026-08-01"), When("2026", day("2026-11-29")), True),
        (("2026", None, "2026-08-01"), When("2026", day("2026-11-30")), False),
        (("2026", None, "2026-08-01"), When("2026/27", day("2026-08-02")), False),
        (("2006", None, "2010-08-01"), When("2006"), True),
    ],
)
def test_a_check_ends_with_its_time_its_harvest_or_drift(made, scan, is_covered):
    assert bool(cover_of(checks(*made), scan).checked) == is_covered


def test_one_new_sample_does_not_renew_a_check():
    days = [day("2026-01-10")] * 10 + [day("2026-08-01")]
    check = check_from([When("", it) for it in days], {"protein": days}, False)
    assert not cover_of({"2026": check}, When("", days[-1] + timedelta(1))).checked


def test_a_harvest_starts_on_its_day_of_the_year():
    starts = [last_start("07-01", day(it)) for it in ("2027-06-30", "2027-07-01")]
    assert starts == [day("2026-07-01"), day("2027-07-01")]


@pytest.mark.parametrize(
    ("written", "name"),
    [
        (2026, "2026"),
        (" 2026.0", "2026"),
        ("2026-08-14", "2026"),
        ("14/08/2026", "2026"),
        ("2026/27", "2026/27"),
        ("Wet  2026", "wet 2026"),
        ("NA", ""),
        (None, ""),
    ],
)
def test_a_harvest_has_one_spelling(written, name):
    assert harvest_name(written) == name


def watched(ordinary, samples=None):
    watch = DriftWatch(SimpleNamespace(outputs=["protein"]))
    for is_ordinary, sample in zip(ordinary, samples or [None] * len(ordinary), strict=True):
        watch.add(Prediction("ok", [], {}, is_ordinary=is_ordinary), sample)
    return watch.finding()


def test_drift_needs_most_of_ten_different_samples():
    assert "protein" in watched([True] * 3 + [False] * 7)
    assert watched([False] * 9) is None
    assert watched([True, False] * 30) is None
    assert watched([False] * 30, ["truck 7"] * 30) is None
    assert watched([None] * 30) is None


def test_drift_ends_when_ordinary_scans_prevail_again():
    assert watched([False] * 20 + [True] * 10)
    assert watched([False] * 20 + [True] * 11) is None
