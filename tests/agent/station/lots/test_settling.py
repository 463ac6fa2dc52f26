"""Entered values, weight and money, and a person's decision on a lot."""

import math
import struct

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nirmill_agent.results.derived import Derived
from nirmill_agent.results.entered import exact
from nirmill_agent.results.rules import Rules
from nirmill_agent.station.lots import ledger
from nirmill_drivers.errors import InputError, NirmillError
from tests.support.intake import PADDY
from tests.support.intake_desk import Desk
from tests.support.station import toy_model

DRY, DOUBTFUL, WET = 13, 14.4, 16


@pytest.fixture
def desk(tmp_path):
    (tmp_path / "moisture.onnx").write_bytes(toy_model("moisture"))
    with Desk(tmp_path, "moisture", **PADDY) as opened:
        yield opened


def restart(desk, **rules):
    return desk.restart(**PADDY | rules)


@pytest.mark.parametrize("rule", [{"scans": 3}, None])
def test_a_load_waits_for_the_value_that_it_needs_and_the_plc_then_gets_it_once(desk, rule):
    restart(desk, lot=rule).label("T7")
    result = desk.probe(DRY, 3 if rule else 1)
    waiting = result["lot"]["average"] if rule else result
    assert (waiting["decision"], waiting["grade"]) == ("inconclusive", None)
    assert waiting["reasons"] == ["head_rice has not been entered"]
    assert desk.plc()[:2] == ("inconclusive", 0)

    reply = desk.tag("T7", Head_Rice="56,5 %")
    key, number = reply["data"]["lot"], desk.parts.pit.ledger.verdicts
    assert reply["message"].endswith("has head_rice=56.5; pass, grade A, bin 1")
    lot = desk.lots()[key]
    assert (lot["reasons"], lot["history"], desk.plc()) == ([], False, ("pass", 1, 0))
    assert (lot["values"]["head_rice"]["entered"], desk.value(key, "premium")) == (True, 6)
    assert (lot["revised"], desk.value(key, "dry_tonnes")) == (
        "head_rice was entered as 56.5",
        None,
    )

    desk.tag("T7", tonnes="27.5")
    assert desk.value(key, "dry_tonnes") == pytest.approx(27.5 * 87 / 86)
    assert (desk.parts.pit.ledger.verdicts, desk.lots()[key]["history"]) == (number, True)
    desk.label("T8")
    desk.tag("T7", head_rice="49.9")
    assert (desk.outcome(key), desk.value(key, "premium")) == (("pass", "B", 2), -10)
    assert desk.plc()[0] == "none"


def test_a_probe_is_not_judged_by_the_values_of_its_load(desk):
    restart(desk, limits={"head_rice": {"min": 40}}).label("T1")
    probe = desk.probe(DRY)
    assert (probe["decision"], list(probe["values"])) == ("measured", ["moisture"])


def test_a_lot_that_fails_needs_no_entered_value_and_a_missing_one_asks_for_no_probe(desk):
    restart(desk, lot={"scans": 3, "max_scans": 6})
    assert desk.outcome(desk.truck("T1", WET)) == ("fail", None, None)
    key = desk.truck("T2", DRY)
    assert desk.lots()[key]["closed_by"] == "complete"


@pytest.mark.parametrize("text", ["5.6", "560", "high", "1,250", "nan", "5e1"])
def test_a_slip_is_refused_where_it_is_typed_and_gives_no_value_from_a_file(desk, text):
    with pytest.raises(NirmillError, match="head_rice"):
        desk.label("T1", head_rice=text)
    key = desk.truck("T1", DRY)
    with pytest.raises(NirmillError, match="head_rice"):
        desk.tag("T1", head_rice=text)
    assert desk.lots()[key]["tags"] == {}
    for _ in range(3):
        desk.take_file(0, sample="T2", is_named=True, tags={"head_rice": text})
    lot = list(desk.lots().values())[-1]
    assert (lot["decision"], lot["values"]["head_rice"]["value"]) == ("inconclusive", None)
    assert "enter a number" in lot["reasons"][0]


def test_a_stream_is_graded_by_its_entered_value_and_the_plc_reads_nan_without_it(desk):
    desk.configure(modbus={"values": ["head_rice"]})
    restart(desk, lot={"window_s": 60, "hold_s": 0}).truck("run", DRY)

    def head_rice():
        return struct.unpack(">f", struct.pack(">2H", *desk._modbus._read()[100:102]))[0]

    assert (desk.plc()[0], math.isnan(head_rice())) == ("inconclusive", True)
    desk.tag("run", head_rice="60")
    desk.probe(DRY)
    assert (desk.plc()[:2], head_rice()) == (("pass", 1), 60)
    with pytest.raises(NirmillError, match="still running"):
        desk.settle("run", overrule=True)


def test_a_settlement_keeps_what_was_measured_and_prices_by_the_labs_value(desk):
    key = desk.truck("T7", DOUBTFUL, head_rice="52", tonnes="20")
    measured = desk.lots()[key]["values"]["moisture"]
    reply = desk.settle("t7", lab={"moisture": 14.47})
    assert reply["message"].endswith("is settled: pass, grade B, bin 2")
    lot, number = desk.lots()[key], desk.parts.pit.ledger.verdicts
    assert lot["values"]["moisture"] == measured
    assert lot["settled"] | {"time": ""} == {
        "decision": "pass",
        "grade": None,
        "lab": {"moisture": 14.47},
        "by": "Ada",
        "why": "the oven",
        "time": "",
        "was": "inconclusive",
        "was_grade": "B",
    }
    assert desk.value(key, "dry_tonnes") == pytest.approx(20 * 85.53 / 86)
    assert (desk.plc(), lot["history"], "binned" in lot) == (("pass", 2, 0), False, True)

    desk.settle("T7", lab={"moisture": 14.47})
    assert (desk.lots()[key], desk.parts.pit.ledger.verdicts) == (lot, number)
    restart(desk, limits={"moisture": {"max": 10}}).tag("T7", tonnes="30", head_rice="55")
    desk.correct(lot="T7", sample="T17")
    assert desk.value(key, "dry_tonnes") == pytest.approx(30 * 85.53 / 86)
    assert (desk.outcome(key), desk.lots()[key]["settled"]["was"]) == (
        ("pass", "A", 1),
        "inconclusive",
    )


@pytest.mark.parametrize("since", ["next id", "next truck", "restart", "an hour"])
def test_a_truck_that_may_have_left_never_reaches_the_plc(desk, since, monkeypatch):
    key = desk.truck("T7", DOUBTFUL, head_rice="56")
    {
        "next id": lambda: desk.label("T8"),
        "next truck": lambda: desk.truck("T8", WET),
        "restart": lambda: restart(desk),
        "an hour": lambda: monkeypatch.setattr(ledger, "_LONGEST_WAIT_S", 0),
    }[since]()
    desk.settle("T7")
    assert desk.plc()[0] == ("fail" if since == "next truck" else "none")
    assert (desk.outcome(key), desk.lots()[key]["history"]) == (("pass", "A", 1), True)


def test_only_a_manager_overrules_a_decision_or_the_lab(desk):
    wet, dry = desk.truck("T1", WET, head_rice="56"), desk.truck("T2", DRY, head_rice="56")
    doubtful = desk.truck("T3", DOUBTFUL, head_rice="56")
    for sample, more in (("T1", {}), ("T2", {"grade": "B"}), ("T3", {"lab": {"moisture": 15}})):
        with pytest.raises(NirmillError, match="only a manager"):
            desk.settle(sample, **more)
    desk.settle("T3", "fail", lab={"moisture": 15})
    with pytest.raises(NirmillError, match="only a manager"):
        desk.settle("T3")
    desk.settle("T1", overrule=True)
    desk.settle("T2", None, grade="b", overrule=True)
    assert [desk.outcome(key) for key in (wet, dry, doubtful)] == [
        ("pass", "A", 1),
        ("pass", "B", 2),
        ("fail", None, None),
    ]
    desk.settle("T1", "fail", overrule=True)
    assert [it["settled"]["was"] for it in desk.lots().values()] == ["fail", "pass", "inconclusive"]


def test_an_outlier_is_priced_only_by_the_labs_moisture(desk):
    key = desk.label("T1", head_rice="56", tonnes="20")["lot"]
    for _ in range(3):
        desk.probe(DRY, doubts=("the window is dirty",))
    desk.ask("label", sample="T2")
    assert desk.lots()[key]["values"]["head_rice"]["status"] == "ok"
    desk.settle("T1", overrule=True)
    lot = desk.lots()[key]
    assert (lot["decision"], lot["settled"]["was"]) == ("pass", "outlier")
    assert lot["values"]["dry_tonnes"]["status"] != "ok"
    desk.settle("T1", overrule=True, lab={"moisture": 14})
    part = desk.lots()[key]["values"]["dry_tonnes"]
    assert (part["value"], part["status"]) == (20, "ok")


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ({}, "name one: A, B"),
        ({"grade": "C"}, "no grade C"),
        ({"decision": "fail", "grade": "A"}, "either accept"),
        ({"decision": None}, "either accept"),
        ({"grade": "A", "why": " "}, "the reason"),
        ({"grade": "A", "lab": {"protein": 12}}, "no value protein"),
        ({"grade": "A", "lab": {"moisture": 1447}}, "from 0 to 100"),
        ({"grade": "A", "lab": {"moisture": 0.1447}}, "mistyped"),
        ({"lab": {"head_rice": 5.6}}, "from 20 to 75"),
    ],
)
def test_a_refusal_changes_nothing(desk, more, said):
    desk.truck("T7", DOUBTFUL)
    before = desk.lots(), desk.plc()[:2]
    with pytest.raises(NirmillError, match=said):
        desk.settle("T7", **more)
    assert (desk.lots(), desk.plc()[:2]) == before


def test_of_two_visits_that_wait_it_asks_which(desk):
    first = desk.truck("T7", DOUBTFUL, ticket="1", head_rice="56")
    second = desk.truck("T7", DOUBTFUL, ticket="2", head_rice="56")
    with pytest.raises(NirmillError, match=f"2 lots fit T7.*{second}.*{first}"):
        desk.settle("T7")
    desk.settle(first)
    assert desk.plc()[0] == "inconclusive"
    assert "ticket 2" in desk.settle("T7")["message"]


def test_a_rejection_stands_but_an_acceptance_does_not_cover_a_later_fault(desk):
    restart(desk, limits=PADDY["limits"] | {"head_rice": {"min": 45}})
    accepted, rejected = desk.truck("T1", DOUBTFUL, head_rice="56"), desk.truck("T2", DRY)
    desk.settle("T1")
    desk.settle("T2", "fail", why="it smells")
    desk.tag("T1", head_rice="40")
    desk.tag("T2", head_rice="60")
    lots = desk.lots()
    assert (desk.outcome(accepted), "settled" in lots[accepted]) == (("fail", None, None), False)
    assert (lots[rejected]["settled"]["was"], desk.plc()[0]) == ("pass", "fail")


def test_settling_ends_the_probing_and_a_retest_ends_the_settlement(desk):
    key = restart(desk, lot={"scans": 3, "max_scans": 6}).truck("T7", DRY, 2, ticket="1")
    desk.settle("T7", grade="B")
    assert (desk.outcome(key), desk.plc()[:2]) == (("pass", "B", 2), ("pass", 2))
    with pytest.raises(NirmillError, match="as a retest"):
        desk.probe(WET, sample="T7", tags={"ticket": "1"})
    desk.label("T7", retest=True)
    desk.tag("T7", head_rice="56")
    assert desk.plc()[0] == "none"
    desk.probe(WET, 3)
    assert (desk.outcome(key), "settled" in desk.lots()[key]) == (("fail", None, None), False)


@pytest.mark.parametrize("values", [{}, {"moisture": exact(140, "g/kg")}])
def test_a_lot_whose_scans_misfit_its_rules_is_still_decided(values):
    rules = msgspec.convert(PADDY, Rules)
    findings = {"status": "outlier", "reasons": [], "values": values, "authenticity": {}}
    decided = rules.decide(findings, {"tonnes": "20"})
    assert (decided["decision"], "dry_tonnes" in decided["values"]) == ("outlier", False)


def test_a_price_takes_the_step_of_the_mean(desk):
    steps = {"from": "moisture", "steps": [[0, 5], [13, 0]], "unit": "EUR/t"}
    key = restart(desk, derived={"bonus": steps}).label("T1")["lot"]
    for moisture in (12.9, 12.9, 13.3):
        desk.probe(moisture)
    bonus = desk.lots()[key]["values"]["bonus"]
    assert (bonus["value"], bonus["low"], bonus["high"]) == (0, 0, 5)


@settings(derandomize=True, max_examples=60)
@given(st.floats(1, 100), st.floats(5, 30), st.integers(5, 20))
def test_shrinking_keeps_the_dry_matter(tonnes, moisture, basis):
    values = {"tonnes": exact(tonnes, "t"), "moisture": exact(moisture, "%")}
    shrunk = Derived("tonnes", moisture="moisture", shrink_to=basis).compute(values)["value"]
    assert shrunk * (1 - basis / 100) == pytest.approx(tonnes * (1 - moisture / 100))


@pytest.mark.parametrize(("number", "step"), [(39.9, None), (40, -10), (54.99, 0), (55, 6)])
def test_a_step_begins_at_its_first_number(number, step):
    rule = Derived("x", steps=((40, -10), (50, 0), (55, 6)))
    assert rule.compute({"x": exact(number, "%")})["value"] == step


@pytest.mark.parametrize(
    ("rules", "said"),
    [
        ({"entered": {"moisture": {}}}, "entered.moisture: a model gives"),
        ({"entered": {"head_rice": {"range": [80, 20]}}}, "lowest and the highest"),
        ({"entered": {"head_rice": {"range": 80}}}, "a pair of numbers"),
        ({"entered": {"tonnes": {"unit": "kg"}}}, "always in the unit t"),
        ({"derived": {"x": {"from": "tonnes", "shrink_to": 14}}}, "moisture is missing"),
        ({"derived": {"x": {"from": "tonnes", "shrink_to": 0.14}}}, "give percent"),
        ({"derived": {"x": {"from": "head_rice", "steps": [[50, 0], [0, 1]]}}}, "must rise"),
        ({"derived": {"x": {"from": "head_rice", "steps": [[0, 1]], "plus": 1}}}, "give either"),
    ],
)
def test_rules_that_could_give_a_wrong_number_are_refused(desk, rules, said):
    with pytest.raises(InputError, match=said):
        restart(desk, **rules)
