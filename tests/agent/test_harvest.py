from datetime import UTC, datetime

import pytest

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
