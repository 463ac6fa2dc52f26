"""Files that are not the model they should be."""

import json

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nirmill_agent.model import (
    Authenticity,
    Identity,
    Model,
    ModelError,
    Prediction,
    Value,
    isolated,
)
from nirmill_agent.results.limits import Limit, parse_limits
from nirmill_drivers.errors import InputError
from tests.support.deployment import CHECKOUT
from tests.support.station import toy_model

GOOD = toy_model()


def changed(change):
    proto = onnx.load_model_from_string(GOOD)
    change(proto)
    return proto.SerializeToString()


def double_the_weights(proto):
    tensor = next(each for each in proto.graph.initializer if each.name == "weights")
    tensor.CopyFrom(onnx.numpy_helper.from_array(2 * onnx.numpy_helper.to_array(tensor), "weights"))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "not a model file"),
        (b"sample,950\n", "not a model file"),
        (changed(lambda proto: proto.ClearField("metadata_props")), "no nirmill card"),
        (changed(lambda proto: setattr(proto.metadata_props[0], "value", "[]")), "damaged"),
        (toy_model(format=99), "format 99, newer"),
        (changed(lambda proto: setattr(proto, "ir_version", 99)), "newer than this onnxruntime"),
        (changed(lambda proto: setattr(proto.opset_import[0], "version", 99)), "newer than this"),
        (changed(double_the_weights), "self-test"),
        (toy_model(self_test={"absorbance": [], "outputs": {}}), "self-test"),
        (toy_model(targets=[]), "damaged"),
        (toy_model(kind="authenticity"), "damaged"),
        (toy_model(kind="texture"), "knows no 'texture' models"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_a_clear_refusal(content, words):
    with pytest.raises(ModelError, match=f"^m.onnx: .*{words}"):
        Model(content, "m.onnx")


@pytest.mark.parametrize("name", ["0.1.0/protein", "0.2.0/genuine", "0.2.0-adjusted/adjusted"])
def test_a_process_of_its_own_gives_the_same_card(name):
    content = (CHECKOUT / "tests/released" / f"{name}.onnx").read_bytes()
    assert isolated.card_if_sound(content, "m.onnx") == Model(content).card


def test_a_process_of_its_own_gives_the_same_refusal():
    content, name = changed(double_the_weights), "ข้าว\n{1}.onnx"
    with pytest.raises(ModelError, match="self-test") as here:
        Model(content, name)
    with pytest.raises(ModelError) as apart:
        isolated.card_if_sound(content, name)
    assert apart.value.problem.stated == here.value.problem.stated


def test_a_self_test_that_does_not_end_is_a_refusal(monkeypatch):
    monkeypatch.setattr(isolated, "_TIMEOUT_S", 0.001)
    with pytest.raises(ModelError, match=r"^m\.onnx: .* did not end"):
        isolated.card_if_sound(GOOD, "m.onnx")


@given(st.integers(0, len(GOOD) - 1))
def test_a_file_truncated_anywhere_is_refused(size):
    with pytest.raises(ModelError):
        Model(GOOD[:size])


def test_a_model_cannot_read_other_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    proto = onnx.load_model_from_string(GOOD)
    onnx.save(proto, "m.onnx", save_as_external_data=True, location="weights", size_threshold=64)
    assert (tmp_path / "weights").stat().st_size
    with pytest.raises(ModelError):
        Model.load("m.onnx")


def test_inspect_prints_the_whole_card_as_json(command, tmp_path):
    (tmp_path / "m.onnx").write_bytes(GOOD)
    card = json.loads(command("inspect", tmp_path / "m.onnx", "--json").stdout)
    assert (card["id"], card["targets"]["protein"]["rmsecv"]) == (Model(GOOD).id, 0.12)


@pytest.mark.parametrize(
    ("limit", "value", "outcome"),
    [
        (Limit(min=97), Value(99, 97, 101, "ok"), "pass"),
        (Limit(min=97), Value(98, 96, 100, "ok"), "inconclusive"),
        (Limit(min=97), Value(94, 92, 96.9, "ok"), "fail"),
        (Limit(min=97), Value(99, 98, 100, "outlier"), "inconclusive"),
        (Limit(min=97), Value(None, None, None, "invalid"), "inconclusive"),
        (Limit(min=97, decide="value"), Value(98, 96, 100, "ok"), "pass"),
        (Limit(min=10, max=11), Value(10.5, 9, 12, "ok"), "inconclusive"),
        (Limit(min=10, max=11), Value(12, 11.5, 12.5, "ok"), "fail"),
    ],
)
def test_limit_outcomes(limit, value, outcome):
    assert limit.outcome(value) == outcome


def test_limit_options():
    assert parse_limits(["a b>=1.5", "a b:max=2"], ["a b"]) == {"a b": Limit(1.5, 2)}
    for texts in (["a=1"], ["b>=1"], ["a>=2", "a<=1"]):
        with pytest.raises(InputError):
            parse_limits(texts, ["a"])
    with pytest.raises(InputError):
        Limit(min=np.nan)


@pytest.mark.parametrize("verdict", ["genuine", "suspect"])
def test_a_doubted_scan_is_neither_passed_nor_accused(verdict):
    prediction = Prediction(
        "ok", [], {}, Authenticity(verdict, 0.9), Identity("rye", 0.99, ["rye"])
    )
    assert prediction.doubted(None) == prediction
    assert prediction.doubted("the lamp is cold") == Prediction(
        "outlier", ["the lamp is cold"], {}, Authenticity(None, 0.9), Identity("rye", None, [])
    )
