"""A bias by order, which is all that a model of format 1 takes."""

import json
from dataclasses import replace

import numpy as np
import pytest

import nirmill
from nirmill_drivers.formats import join
from tests.support.cli import rows
from tests.support.crops import CHECKS, OLD, REST, crop, read
from tests.support.deployment import CHECKOUT
from tests.support.models import (
    AXIS_NM,
    write_table,
)

RELEASED = CHECKOUT / "tests/released" / "0.1.0"


@pytest.mark.parametrize("is_released", [False, True])
def test_an_ordered_bias_moves_every_reading_and_goes_on_record(
    command, adjusted, tmp_path, is_released
):
    path = RELEASED / "protein.onnx" if is_released else adjusted.save(tmp_path / "m.onnx")
    scans = write_table(tmp_path / "scans.csv", join([REST.take([0]), OLD.take([0])]))
    order = ("adjust", path, "--bias", "protein=-0.2", "-o", tmp_path / "n.onnx")
    assert "--why" in command.refused(*order)
    command(*order, "--why", "ring test")
    before, after = (rows(command("predict", it, scans)) for it in (path, tmp_path / "n.onnx"))
    for old, new in zip(before, after, strict=True):
        for name in ("protein", "protein_low", "protein_high"):
            assert float(new[name]) == pytest.approx(float(old[name]) - 0.2)
    card = json.loads(command("inspect", tmp_path / "n.onnx", "--json").stdout)
    assert (card["provenance"][-1]["why"], card["format"]) == ("ring test", 2 - is_released)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"bias": "fat=1"}, "not one of the targets"),
        ({"bias": "0.2"}, "which target"),
        ({"bias": "protein=0,2"}, "not a number"),
        ({"bias": "protein=nan"}, "whole calibration"),
        ({"bias": {"protein": 200}}, "whole calibration"),
        ({"bias": {"protein": 1}, "data": CHECKS}, "give either"),
        ({}, "give either"),
    ],
)
def test_a_senseless_order_is_refused(model, arguments, words):
    with pytest.raises(nirmill.NirmillError, match=words):
        nirmill.adjust(model, why="audit", **arguments)


def test_a_model_of_format_1_takes_a_bias_and_a_transfer_and_learns_by_training_again():
    old, scans = nirmill.load(RELEASED / "protein.onnx"), crop(2022, 30, 21, bias=0.5)
    with pytest.raises(nirmill.NirmillError, match=r"train it again.*takes bias="):
        nirmill.adjust(old, scans)
    bias = nirmill.validate(old, scans).table.bias[0]
    raised = nirmill.adjust(old, bias={"protein": -bias}, why="validation")
    assert read(raised, scans)[0].mean() == pytest.approx(0, abs=1e-6)

    def on_new_unit(spectra):
        return replace(spectra, values=spectra.values + 0.02 * np.sin(AXIS_NM / 90))

    shared = crop(2022, 20, 22)
    moved = nirmill.transfer(raised, on_new_unit(shared), from_=shared)
    np.testing.assert_allclose(
        read(moved, on_new_unit(scans))[0], read(raised, scans)[0], atol=0.05
    )
    assert (moved.card["format"], "harvests" in moved.card) == (3, False)
