import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nirmill_agent.codes import tonnes_of
from nirmill_agent.hub.web.display import summaries
from nirmill_agent.hub.web.display.shifts import parse_shifts
from nirmill_drivers.errors import InputError
from tests.support.hub import measurement
from tests.support.pages import lot

DRY = {"derived": {"dry": {"from": "protein", "moisture": "moisture", "basis": 0}}}


def load(protein, tonnes, supplier="Acme", **changes):
    return lot(protein=protein, tags={"supplier": supplier, "tonnes": str(tonnes)}, **changes)


def by_supplier(*lots):
    return summaries.summarise(lots, summaries.by_supplier)


@given(st.lists(st.tuples(st.floats(8, 18), st.integers(1, 40)), min_size=1, max_size=20))
def test_means_agree_with_numpys_weighted_average(loads):
    [summary] = by_supplier(*(load(*each) for each in loads))
    [mean] = summary.total.means.values()
    proteins, tonnes = zip(*loads, strict=True)
    assert mean.value == pytest.approx(np.average(proteins, weights=tonnes))


def test_one_weighed_truck_of_many_does_not_become_the_mean():
    [summary] = by_supplier(*[load(12, "")] * 30, load(14, 27.5))
    [mean] = summary.total.means.values()
    assert (mean.value, mean.is_weighted) == (pytest.approx(np.mean([12] * 30 + [14])), False)


def test_only_what_can_be_averaged_is_averaged():
    as_is = {"protein": measurement(50)}
    real, simulated = by_supplier(
        load(12, 10),
        load(14, "30,0 t", " ACME"),
        load(99, "unknown", status="outlier", decision="outlier", grade=None),
        load(99, 5, simulated=True),
        load(99, 5, values=as_is),
    )
    [acme] = real.groups
    assert (acme.lots, acme.tonnes, acme.without_tonnes) == (4, 45, 1)
    assert {column.basis: mean.value for column, mean in acme.means.items()} == {
        "12% moisture": 13.5,
        "": 50,
    }
    assert (acme.decisions, acme.grades) == ({"pass": 3, "outlier": 1}, {"A": 3})
    assert simulated.simulated


@pytest.mark.parametrize(("means", "decimals"), [((144.27, 404), 2), ((2950.4, 3100), 0)])
def test_all_means_of_a_column_have_the_same_decimals(means, decimals):
    [summary] = by_supplier(*(load(mean, 10, f"Farm {mean}") for mean in means))
    assert list(summary.decimals.values()) == [decimals]


@pytest.mark.parametrize(
    ("lab", "rules", "means"),
    [
        ({"protein": 12, "moisture": 20}, DRY, {"protein": 12, "moisture": 20, "dry": 15}),
        ({"protein": 12}, DRY, {"protein": 12}),
        (
            {"protein": 12, "moisture": 20},
            {"of_a_later_release": 1},
            {"protein": 12, "moisture": 20},
        ),
    ],
)
def test_a_settled_outlier_gives_only_what_follows_from_the_labs_values(lab, rules, means):
    doubtful = measurement(99, None, "outlier")
    derived = doubtful | {"derived_from": ["protein", "moisture"]}
    values = {"protein": doubtful, "moisture": doubtful, "dry": derived}
    settled = load(99, 10, status="outlier", values=values, rules=rules, settled={"lab": lab})
    [summary] = by_supplier(settled)
    found = {column.name: mean.value for column, mean in summary.total.means.items()}
    assert found == pytest.approx(means)


@pytest.mark.parametrize(
    ("text", "tonnes"),
    [("27.5", 27.5), ("27,5 t", 27.5)]
    + [(text, None) for text in ("27,500", "27500 kg", "nan", "-3", "1.2.3")],
)
def test_a_weight_that_is_unclear_is_no_weight(text, tonnes):
    assert tonnes_of({"tonnes": text}) == tonnes


@pytest.mark.parametrize(
    ("opened", "shift"),
    [
        ("2027-01-02T04:59:59.000Z", "2027-01-01 22:00 to 06:00"),
        ("2027-01-02T05:00:00.000Z", "2027-01-02 06:00 to 14:00"),
        ("2027-03-28T04:00:00.000Z", "2027-03-28 06:00 to 14:00"),
    ],
)
def test_a_lot_belongs_to_the_shift_of_its_first_scan_by_the_wall_clock(time_zone, opened, shift):
    time_zone("Europe/Rome")
    assert summaries.by_shift(lot(opened=opened), parse_shifts("22:00, 6:00 14:00"))[0] == shift


@pytest.mark.parametrize("text", ["", "6", "25:00", "morning"])
def test_shifts_need_times(text):
    with pytest.raises(InputError, match="06:00 14:00 22:00"):
        parse_shifts(text)
