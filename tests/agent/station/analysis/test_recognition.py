"""Which product a scan is, with an identity model and without one."""

from functools import cache

import numpy as np
import pytest

import nirmill
from nirmill_agent.model import Model
from nirmill_agent.station.acquisition.sample import Scans
from nirmill_agent.station.analysis.recogniser import Recogniser, require_identifier
from nirmill_drivers.errors import InputError
from tests.support.models import AXIS_NM, grain_identifier, grain_protein, grains


@cache
def calibration(grain, seed=0, target="protein"):
    return Model(grain_protein(grain, seed, target))


def recogniser(products, identifier=None, **grain_of):
    return Recogniser(products, {name: name for name in products} | grain_of, identifier)


def with_identifier(*names, **grain_of):
    products = {name: [calibration(grain_of.get(name, name))] for name in (*names, *grain_of)}
    return recogniser(products, Model(grain_identifier()), **grain_of)


def scan_of(*names, **known):
    """A new sample of one grain, or an even mix of several."""
    values = np.mean([grains({name: 1}, seed=7).values for name in names], axis=0)
    return Scans(AXIS_NM, values, **known)


def test_with_nothing_selected_the_product_is_recognised():
    found = with_identifier("wheat", "barley").recognise(scan_of("barley"), None)
    assert (found.product, found.objection) == ("barley", None)
    assert [model.outputs for model in found.identifiers] == [["grain"]]


@pytest.mark.parametrize(
    ("scans", "selected", "product", "words"),
    [
        (scan_of("wheat"), "barley", "barley", "looks like wheat, not barley"),
        (scan_of("rye"), "wheat", "wheat", "looks like rye, not wheat"),
        (scan_of("wheat"), "oats", "oats", "looks like wheat, not oats"),
        (scan_of("rye"), None, None, "looks like rye; that is no product here"),
        (scan_of("oats"), None, None, "not recognised"),
        (scan_of("wheat", faults=["the lamp is off"]), None, None, "not recognised"),
    ],
)
def test_a_wrong_or_unknown_product_is_objected_to(scans, selected, product, words):
    found = with_identifier("wheat", "barley", "oats").recognise(scans, selected)
    assert found.product == product
    assert words in found.objection


def test_a_product_that_the_identity_model_does_not_know_is_left_to_its_own_models():
    found = with_identifier("wheat", "oats").recognise(scan_of("oats"), "oats")
    assert found == ("oats", None, [])


def test_an_unclear_scan_is_objected_to_whatever_is_selected():
    alike = {"wheat": 40, "barley": 40}
    vague = nirmill.train_identity(
        grains(alike, contrast=0.0003), "label", preprocess="snv", folds=3
    )
    products = {name: [calibration("wheat")] for name in alike}
    scans = grains(alike, seed=1, contrast=0.0003).values
    unclear = next(
        row for row, it in enumerate(vague.runtime.predict(scans)) if it.identity[1] < 0.7
    )
    for selected in (None, *alike):
        found = recogniser(products, vague.runtime).recognise(
            Scans(AXIS_NM, scans[[unclear]]), selected
        )
        assert all(word in found.objection for word in ("unclear", "wheat", "barley"))


def test_of_two_products_of_one_grain_none_is_guessed_and_neither_accused():
    both = with_identifier(feed="wheat", bread="wheat")
    assert "select feed or bread" in both.recognise(scan_of("wheat"), None).objection
    assert both.recognise(scan_of("wheat"), "feed").objection is None
    assert with_identifier("wheat", feed="wheat").recognise(scan_of("wheat"), None)[0] == "wheat"


def test_without_an_identity_model_another_calibration_gives_the_scan_away():
    station = recogniser({name: [calibration(name)] for name in ("wheat", "barley", "rye")})
    assert "like rye, not wheat" in station.recognise(scan_of("rye"), "wheat").objection
    assert station.recognise(scan_of("rye"), "rye").objection is None
    assert station.recognise(scan_of("oats"), "wheat").objection is None


def test_products_of_one_grain_or_with_a_model_in_common_are_no_rivals():
    wheat, barley, shared = (
        calibration("wheat"),
        calibration("barley"),
        calibration("rye", 0, "moisture"),
    )
    assert recogniser({"a": [wheat], "b": [barley]}).rivals.of("a") == ["b"]
    for station in (
        recogniser({"a": [wheat], "b": [wheat]}),
        recogniser({"a": [wheat], "b": [calibration("wheat", 1)]}),
        recogniser({"a": [wheat, shared], "b": [barley, shared]}),
        recogniser({"a": [wheat], "b": [barley]}, b="A"),
    ):
        assert station.rivals.of("a") == []


def test_an_identity_model_must_know_a_product():
    with pytest.raises(InputError, match="no identity model"):
        require_identifier(calibration("wheat"), {"wheat": "wheat"})
    with pytest.raises(InputError, match=r"\(barley, rye, wheat\) name none of the products"):
        require_identifier(Model(grain_identifier()), {"feed": "feed"})
