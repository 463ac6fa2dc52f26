from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from nirmill_agent.model import Prediction
from nirmill_agent.model.drift import DriftWatch
from nirmill_agent.model.harvest import harvest_name, harvest_of, harvests_of, known_harvests

THIS_YEAR = str(datetime.now(UTC).year)


def test_column_comes_before_setting_before_time_before_today():
    columns = {"Crop year": ["2019", "", ""], "time": ["2021-03-01T08:00:00Z", "14.08.2022", ""]}
    assert harvests_of(columns, 3, setting=2020) == ["2019", "2020", "2020"]
    assert harvests_of(columns, 3) == ["2019", "2022", THIS_YEAR]
    assert known_harvests(columns, 3) == ["2019", "2022", ""]
    assert harvest_of(None, datetime(2018, 1, 2, 3, 4, 5, 2019, UTC)) == "2018"


def test_a_measurement_named_after_the_harvest_is_not_the_harvest():
    assert harvests_of({"harvest_moisture": ["14.2"]}, 1) == [THIS_YEAR]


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
