"""Limits, the decision, derived values and grades."""

import itertools

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nirmill_agent.protocol.results import parts_of
from nirmill_agent.results.grades import Grade, reachable
from nirmill_agent.results.limits import Limit, decision_of
from nirmill_drivers.errors import InputError
from tests.support.findings import findings, rules, value

WHEAT = """
limits = { moisture = { max = 15 } }
derived.protein_12 = { from = "protein", moisture = "moisture", basis = 12 }
grades = [
    { name = "A", bin = 1, limits = { protein_12 = { min = 13 } } },
    { name = "B", bin = 2, limits = { protein_12 = { min = 11 } } },
]
"""
CLASSES = {"brand": ["genuine", "suspect"], "variety": ["Asano", "Jule", "Kerubino"]}


def check(text, **values):
    blank = findings(
        "invalid", "genuine", ["Asano"], **({"protein": None, "moisture": None} | values)
    )
    rules(text).check(blank, CLASSES)


@pytest.mark.parametrize(
    ("found", "decision"),
    [
        (findings(protein=12, moisture=13), "pass"),
        (findings(protein=12, moisture=14.8), "inconclusive"),
        (findings(protein=11.2, moisture=16), "fail"),
        (findings(protein=12, moisture=13, verdict="suspect"), "fail"),
        (findings("outlier", protein=12, moisture=16), "outlier"),
        (findings("invalid", protein=None, moisture=None), "invalid"),
    ],
)
def test_the_worst_part_decides(found, decision):
    decided = rules("limits = { moisture = { max = 15 }, protein = { min = 11 } }").apply(found)
    assert decided.pop("decision") == decision
    assert decision_of(decided) == decision, "a result of 0.1.0 implies the same"


def test_a_verdict_and_a_value_of_one_name_are_both_judged():
    required = rules("limits.brand = { min = 97 }")
    decided = [
        required.apply(findings(verdict=verdict, brand=purity))["decision"]
        for verdict, purity in [("genuine", 99), ("suspect", 99), ("genuine", 90)]
    ]
    assert decided == ["pass", "fail", "fail"]


def test_without_a_limit_a_sample_is_only_measured():
    assert rules("").apply(findings(protein=12))["decision"] == "measured"


@pytest.mark.parametrize("status", ["outlier", "invalid"])
def test_no_part_of_a_doubtful_result_is_a_pass(status):
    found = findings(status, "genuine", ["Asano"], protein=value(14), moisture=value(12))
    decided = rules(WHEAT.replace("15 } }", '15 }, variety = { classes = ["Asano"] } }')).apply(
        found
    )
    outcomes = {part["limit"]["outcome"] for _, part in parts_of(decided) if "limit" in part}
    assert outcomes == {"inconclusive"}
    assert {part["status"] for part in decided["values"].values()} == {"outlier"}
    assert decided["authenticity"]["brand"]["verdict"] is None
    assert (decided["grade"], decided["bin"], decided["possible_grades"]) == (None, None, [])


@pytest.mark.parametrize(
    ("candidates", "decision"),
    [(["Asano", "Jule"], "pass"), (["Asano", "Kerubino"], "inconclusive"), (["Kerubino"], "fail")],
)
def test_a_limit_on_a_class_goes_by_all_candidates(candidates, decision):
    required = rules('limits.variety = { classes = ["Asano", "Jule"] }')
    assert required.apply(findings(candidates=candidates))["decision"] == decision


@pytest.mark.parametrize(
    ("rule", "source", "expected", "basis"),
    [
        ('moisture = "moisture", basis = 12', value(12), 12 * 88 / 85, 12),
        ('moisture = "moisture", basis = 0', value(12), 12 / 0.85, 0),
        ('moisture = "moisture", basis = 12', value(12, moisture_basis=14), 12 * 88 / 86, 12),
        ("basis = 12", value(12, moisture_basis=0), 12 * 0.88, 12),
        ('moisture = "moisture", basis = "as-is"', value(12, moisture_basis=0), 12 * 0.85, None),
        ("times = 3.1, plus = -9", value(12, moisture_basis=14), 28.2, 14),
        ("times = -1, plus = 100", value(12), 88, None),
    ],
)
def test_derived_values(rule, source, expected, basis):
    found = findings(protein=source, moisture=15)
    part = rules(f'derived.x = {{ from = "protein", {rule} }}').apply(found)["values"]["x"]
    assert (part["value"], part.get("moisture_basis")) == (pytest.approx(expected), basis)
    assert part["low"] < part["value"] < part["high"]


@given(st.floats(-1, 1), st.floats(-1, 1))
def test_a_derived_interval_holds_whatever_its_inputs_allow(protein_error, moisture_error):
    found = findings(protein=value(12, 1, new_harvest=True), moisture=value(15, 1))
    part = rules(WHEAT).apply(found)["values"]["protein_12"]
    truth = (12 + protein_error) * 88 / (85 - moisture_error)
    assert part["low"] - 1e-9 <= truth <= part["high"] + 1e-9
    assert part["new_harvest"]


def test_an_absurd_moisture_gives_no_derived_value():
    part = rules(WHEAT).apply(findings("outlier", protein=12, moisture=100))["values"]["protein_12"]
    assert (part["value"], part["status"]) == (None, "invalid")


@pytest.mark.parametrize(
    ("protein", "moisture", "expected"),
    [
        (14, 12, ("A", 1, ["A"])),
        (13.1, 12, ("A", 1, ["A", "B"])),
        (12.9, 12, ("B", 2, ["A", "B"])),
        (10.9, 12, (None, None, ["B"])),
        (14, 14.9, ("A", None, ["A"])),
        (14, 16, (None, None, [])),
    ],
)
def test_the_grade_goes_by_the_value(protein, moisture, expected):
    decided = rules(WHEAT).apply(findings(protein=protein, moisture=moisture))
    assert (decided["grade"], decided["bin"], decided["possible_grades"]) == expected


@pytest.mark.parametrize(
    ("protein", "may_pass", "expected"),
    [
        (14, True, ("pass", "A", 1)),
        (14, False, ("inconclusive", "A", None)),
        (12, True, ("fail", None, None)),
    ],
)
def test_a_grade_passes_none_fails_and_only_a_pass_has_a_bin(protein, may_pass, expected):
    only_grades = rules("grades = [{ name = 'A', bin = 1, limits.protein.min = 13 }]")
    decided = only_grades.decide(findings(protein=protein), {}, may_pass)
    assert (decided["decision"], decided["grade"], decided["bin"]) == expected


def test_authenticity_and_identity_can_be_conditions_of_a_grade():
    graded = rules("""grades = [
        { name = "top", limits = { brand.classes = ["genuine"], variety.classes = ["Asano"] } },
        { name = "plain" },
    ]""")
    outcomes = [
        graded.apply(findings(verdict=verdict, candidates=candidates))
        for verdict, candidates in [("genuine", ["Asano", "Jule"]), ("suspect", ["Asano"])]
    ]
    assert [(each["grade"], each["possible_grades"]) for each in outcomes] == [
        ("top", ["top", "plain"]),
        ("plain", ["plain"]),
    ]


def test_a_probe_has_no_grade_of_its_own():
    assert "bin" not in rules(f"lot.scans = 3\n{WHEAT}").apply(findings(protein=14, moisture=12))


_BANDS = st.tuples(st.integers(0, 4), st.integers(0, 4)).map(lambda ends: Limit(*sorted(ends)))


@given(st.lists(st.dictionaries(st.sampled_from("xy"), _BANDS), min_size=1, max_size=5))
def test_reachable_grades_are_those_that_a_grid_of_samples_gets(all_limits):
    grades = [Grade(str(rank), limits=limits) for rank, limits in enumerate(all_limits)]
    grid = [step / 2 for step in range(-1, 10)]
    given_out = {
        next((g.name for g in grades if all(v.admits(at[k]) for k, v in g.limits.items())), None)
        for at in ({"x": x, "y": y} for x, y in itertools.product(grid, grid))
    }
    assert {grade.name for grade in reachable(grades, [])} == given_out - {None}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (WHEAT.replace("min = 11", "min = 14"), "grades.B: no sample can get"),
        (WHEAT.replace("protein_12 = { min = 11", "moisture = { min = 16"), "grades.B: no sample"),
        (WHEAT.replace('"B"', '"A"'), "same name"),
        (WHEAT.replace("protein_12 = { min = 11", "ash = { min = 11"), "grades.B.limits.ash"),
        (WHEAT.replace('moisture = "moisture", ', ""), "derived.protein_12: moisture is missing"),
        (WHEAT.replace('from = "protein"', 'from = "fat"'), "there are: protein, moisture"),
        ('derived.protein = { from = "moisture", times = 2 }', "gives protein already"),
        ('limits.variety = { classes = ["asano"] }', "Asano, Jule, Kerubino"),
        ("limits.brand = { min = 1 }", "genuine, suspect"),
        ('limits.protein = { classes = ["high"] }', "is a number"),
    ],
)
def test_rules_that_do_not_fit_the_models_are_refused(text, message):
    check(WHEAT)
    with pytest.raises(InputError, match=message):
        check(text)


def test_a_moisture_that_is_not_percent_as_is_cannot_convert():
    for moisture in (value(None, moisture_basis=0), value(None, unit="g/kg")):
        with pytest.raises(InputError, match="in percent, as is"):
            check(WHEAT, moisture=moisture)


@pytest.mark.parametrize(
    "text",
    [
        "lot = {}",
        "lot = { scans = 3, window_s = 60 }",
        "lot = { scans = 3, max_scans = 2 }",
        'derived.x = { from = "protein" }',
        'derived.x = { from = "protein", moisture = "moisture", basis = 0.12 }',
        'derived.x = { from = "protein", moisture = "moisture", basis = 12, times = 2 }',
    ],
)
def test_contradictory_rules_are_refused(text):
    with pytest.raises(msgspec.ValidationError):
        rules(text)


@pytest.mark.parametrize("moisture", [value(0.12, 0.01, unit=None), value(120, unit=None)])
def test_a_moisture_that_cannot_be_in_percent_makes_the_scan_invalid(moisture):
    decided = rules(WHEAT).apply(findings(protein=14, moisture=moisture))
    assert (decided["decision"], decided["values"]["protein_12"]["value"]) == ("invalid", None)
    assert decided["reasons"] == ["protein_12 needs moisture as a moisture in percent"]
