"""The station says when its models need checking against the lab."""

import json
import re
from dataclasses import replace
from datetime import date, timedelta

from tests.support.bench_driver import AXIS_NM
from tests.support.harvests import play, read_harvests, train_without
from tests.support.models import THIS_YEAR, mixtures, quick_model, with_columns, write_table


def test_a_check_is_due_for_a_harvest_that_the_model_has_not_seen(new_station, command):
    products = {
        "old": {"models": ["protein.onnx"], "harvest": 2019},
        "new": {"models": ["protein.onnx"]},
    }
    station = new_station(products=products)
    scans = with_columns(mixtures(24, axis_nm=AXIS_NM), year=[2018, 2019] * 12)
    (station.folder / "protein.onnx").write_bytes(quick_model(scans))
    write_table(station.folder / "scans.csv", replace(scans, columns={}))
    results = [station.start().scan(product="old"), station.scan(product="new")]
    assert [(it["harvest"], it["check_due"]) for it in results] == [
        ("2019", False),
        (THIS_YEAR, True),
    ]
    old, new = station.health()["products"].values()
    assert ("check_due" in old, old["models"][0]["harvests"]) == (False, ["2018", "2019"])
    assert f"harvest {THIS_YEAR}" in new["check_due"]
    shown = command("status", station.file).stdout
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
        assert has_drifted == results[-1]["values"]["protein"].get("new_harvest", False) == is_new


def test_a_check_ends_with_its_days_or_its_harvest_and_dates_the_certificate(new_station, command):
    def ago(days):
        return date.today() - timedelta(days)

    scans = mixtures(24, axis_nm=AXIS_NM)
    models = {
        "fresh": quick_model(with_columns(scans, date=[ago(30)] * 24), harvest=None),
        "stale": quick_model(with_columns(scans, date=[ago(121)] * 24)),
        "undated": quick_model(scans),
    }
    products = {name: {"models": [f"{name}.onnx"], "lot": {"scans": 1}} for name in models}
    products["new crop"] = products["fresh"] | {
        "harvest_starts": f"{ago(10):%m-%d}".replace("02-29", "02-28")
    }
    station = new_station(products=products)
    for name, content in models.items():
        (station.folder / f"{name}.onnx").write_bytes(content)
    write_table(station.folder / "scans.csv", replace(scans.take([0] * 4), columns={}))
    station.start()
    results = {name: station.scan(product=name, sample=name) for name in products}
    parts = {name: it["values"]["protein"] for name, it in results.items()}
    assert [name for name in parts if parts[name].get("new_harvest")] == ["stale", "new crop"]
    assert [name for name in parts if results[name]["check_due"]] == ["stale", "new crop"]
    assert parts["stale"]["high"] > parts["fresh"]["high"]
    assert "more than 120 days old" in station.health()["products"]["stale"]["check_due"]

    traces = [json.loads(command("trace", station.data, it, "--json").stdout)[0] for it in models]
    days = [list(trace["lots"][-1]["checked"].values()) for trace in traces]
    assert days == [[str(ago(30))], [str(ago(121))], []]
    assert {it["outcome"] for trace in traces for it in trace["recomputed"]} == {"agrees"}
