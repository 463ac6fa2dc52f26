"""The station says when its models need checking against the lab."""

import re
from datetime import UTC, datetime

from tests.support.cli import nirmill
from tests.support.harvests import play, read_harvests, train_without
from tests.support.station import toy_model

THIS_YEAR = str(datetime.now(UTC).year)


def test_a_check_is_due_for_a_harvest_that_the_model_has_not_seen(new_station):
    products = {
        "old": {"models": ["protein.onnx"], "harvest": 2019},
        "new": {"models": ["protein.onnx"]},
    }
    station = new_station(products=products)
    (station.folder / "protein.onnx").write_bytes(toy_model(harvests=["2018", "2019"]))
    results = [station.start().scan(product="old"), station.scan(product="new")]
    assert [(it["harvest"], it["check_due"]) for it in results] == [
        ("2019", False),
        (THIS_YEAR, True),
    ]
    old, new = station.health()["products"].values()
    assert ("check_due" in old, old["models"][0]["harvests"]) == (False, ["2018", "2019"])
    assert f"harvest {THIS_YEAR}" in new["check_due"]
    shown = nirmill("status", station.file).stdout
    assert re.findall(r"CHECK DUE +(\w+)", shown) == ["new"]

    # A file's own year comes before the product's setting.
    header, *rows = (station.folder / "scans.csv").read_text().splitlines()
    lines = [f"year,{header}", f"2018,{rows[0]}", f"2020,{rows[1]}"]
    (station.folder / "scans.csv").write_text("\n".join(lines) + "\n")
    results = [station.stop().start().scan(product="old"), station.scan()]
    assert [(it["harvest"], it["check_due"]) for it in results] == [("2018", False), ("2020", True)]


def test_a_real_new_harvest_shows_as_drift_even_under_an_old_name(new_station, shared):
    station = new_station()
    table = read_harvests(shared / "data", "maize")
    known, new = train_without(station, table, "protein", 2009)
    for scans, is_new in [(known, False), (new, True)]:
        results, has_drifted = play(station, scans.drop(columns="year"), harvest=2010)
        assert (results[0]["check_due"], results[-1]["check_due"]) == (False, is_new)
        assert has_drifted == is_new
