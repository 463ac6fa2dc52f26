"""Versions of a product, what other rules would have decided, and the form that edits them."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nirmill_agent.hub.web.pages.definition_form import Typed
from nirmill_agent.results.lots import trial
from nirmill_agent.results.rules import Definition, Rules
from nirmill_agent.results.wording import outcome_text
from nirmill_agent.station.outputs.registers import DECISIONS
from nirmill_drivers.errors import InputError
from tests.support.intake import PADDY, WHEAT
from tests.support.intake_desk import Desk

RULES = {key: rule for key, rule in WHEAT.items() if key != "models"}
EVERYTHING = RULES | {
    "limits": {
        "protein": {"min": 1e-5, "max": 1250.125, "decide": "value"},
        "x": {"classes": ["a", "b c"]},
    },
    "derived": {
        "dry": {"from": "protein", "moisture": "water", "basis": 0},
        "wet": {"from": "dry", "basis": "as-is", "unit": "%"},
    },
    "lot": {"window_s": 30, "hold_s": 0, "timeout_s": 900},
    "harvest": "2026/27",
    "harvest_starts": "07-01",
    "grain": "wheat",
}


def version(table, **models):
    return msgspec.convert(table | {"models": models}, Definition).version


def fields_of(typed):
    def flat(group, rows):
        return {
            f"{group}.{n}.{key}": text for n, row in enumerate(rows) for key, text in row.items()
        }

    grades = [row | flat("limits", limits) for row, limits in typed.grades]
    return (
        typed.plain
        | flat("limits", typed.limits)
        | flat("entered", typed.entered)
        | flat("derived", typed.derived)
        | flat("grades", grades)
    )


def test_a_version_goes_by_content_alone():
    both = {"limits": {"a": {"min": 1}, "b": {"max": 2}}}
    alike = {"limits": {"b": {"max": 2.0, "decide": "interval"}, "a": {"min": 1}}, "grades": []}
    assert version(both, old="1") == version(alike, new="1")
    assert (
        len({version(both, m="1"), version(both, m="2"), version(RULES, m="1"), version(both)}) == 4
    )


@pytest.mark.parametrize("table", [{}, RULES, EVERYTHING, PADDY, {"harvest": 2026}])
def test_the_form_gives_back_the_rules_that_it_was_filled_with(table):
    rules = msgspec.convert(table, Rules)
    assert Typed.of_fields(fields_of(Typed.of_table(rules.table))).rules() == rules


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"limits.0.name": "peak", "limits.0.min": "1,250"}, "as a number such as"),
        ({"limits.0.min": "12"}, "the name in each row"),
        ({"limits.0.name": "a", "limits.0.min": "1", "limits.1.name": "a"}, "one row"),
        ({"grades.0.name": "A", "grades.0.bin": "1.5"}, "a whole number"),
        ({"harvest_starts": "July"}, "a month and a day"),
    ],
)
def test_the_form_names_a_slip(fields, cause):
    with pytest.raises(InputError, match=cause):
        Typed.of_fields(fields).rules()


@given(
    probes=st.lists(st.sampled_from([None, 11.4, 11.6, 11.8, 12.0, 13.0]), min_size=1, max_size=3),
    least=st.sampled_from([11.0, 11.5, 11.7, 12.5]),
)
def test_a_trial_decides_as_a_station_with_those_rules(tmp_path_factory, probes, least):
    grades = [
        {"name": "A", "bin": 1, "limits": {"starch": {"max": 100 - least - 0.2}}},
        {"name": "B", "bin": 2},
    ]
    derived = {"starch": {"from": "protein", "times": -1, "plus": 100}}
    other = {"limits": {"protein": {"min": least}}, "derived": derived, "grades": grades}
    with Desk(tmp_path_factory.mktemp("desk")) as desk:
        for sample, rules in (("T1", {}), ("T2", other)):
            desk.restart(**rules).label(sample)
            for protein in probes:
                desk.probe(protein)
        desk.label("T3")
        (old, new), scans = desk.lots().values(), desk.messages()[: len(probes)]
    for known in (scans, []):
        tried = trial.judged(old, known, msgspec.convert(RULES | other, Rules))
        assert outcome_text(tried) == outcome_text(new)


def test_a_collected_lot_gives_the_plc_7_and_a_broken_scan_is_no_sample(tmp_path):
    with Desk(tmp_path, models=None) as desk:
        desk.truck("T1")
        assert (desk.plc()[:2], DECISIONS.index("collected")) == (("collected", 0), 7)
        assert desk.probe(None, sample="T2")["decision"] == "invalid"


def test_a_changed_limit_makes_one_event(tmp_path):
    with Desk(tmp_path, limits={"protein": {"min": 11.5}}) as desk:
        for _ in range(2):
            desk.restart(limits={"protein": {"min": 12}})
        [event] = [event for event in desk.messages("events") if event["code"] == "limits"]
    assert "protein from min 11.5 to min 12" in event["message"]
    assert event["data"]["product"] == "wheat"
