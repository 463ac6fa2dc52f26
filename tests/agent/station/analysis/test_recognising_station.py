"""A real station that must know which grain is on its window."""

import pytest

from nirmill_agent.protocol.signing import create_key
from nirmill_drivers.formats import join
from tests.support.cli import refused
from tests.support.models import grain_identifier, grain_protein, grains, write_table

PASSING = {"protein": {"min": 5}}


@pytest.fixture
def intake(new_station):
    """Return a station with wheat and barley, which will see the named grains in turn."""

    def prepare(*seen, url=None, wheat=None, **config):
        products = {
            name: {"models": [f"{name}.onnx"], "limits": PASSING} for name in ("wheat", "barley")
        }
        products["wheat"] |= wheat or {}
        station = new_station(url, products=products, **config)
        (station.folder / "grain.onnx").write_bytes(grain_identifier())
        for name in products:
            (station.folder / f"{name}.onnx").write_bytes(grain_protein(name))
        write_table(station.folder / "scans.csv", join([grains({it: 1}, 7) for it in seen]))
        return station

    return prepare


def said(result):
    return result["product"], result["decision"]


def test_the_product_is_recognised_and_a_wrong_pick_gets_no_pass_until_it_is_mended(
    intake, command
):
    station = intake("wheat", "barley", "oats", "wheat", "barley", identify="grain.onnx").start()
    wheat, barley, oats = (station.scan() for _ in range(3))
    assert [said(wheat), said(barley)] == [("wheat", "pass"), ("barley", "pass")]
    assert wheat["values"]["protein"]["model"] != barley["values"]["protein"]["model"]
    assert (said(oats), oats["values"]) == ((None, "outlier"), {})

    wrong = station.scan(product="barley", sample="T1")
    assert said(wrong) == ("barley", "outlier")
    assert "looks like wheat, not barley" in wrong["reasons"][0]
    assert wrong["identity"]["grain"]["candidates"] == ["wheat"]
    reply = station.ask("correct", seq=wrong["seq"], product="wheat", by="Intake", why="slip")
    assert said(reply["data"]["result"]) == ("wheat", "pass")
    assert command("trace", station.data, "T1").stdout.count("agrees") == 4
    assert "differs" not in command("trace", station.data, oats["sample"]).stdout
    assert [row["grain_identity"] for row in station.export()[:2]] == ["wheat", "barley"]

    station.ask("label", product="auto")
    assert said(station.scan()) == ("barley", "pass")


def test_with_no_identity_model_the_other_calibration_objects(intake):
    station = intake("wheat", "barley").start()
    wrong, right = (station.scan(product="barley") for _ in range(2))
    assert [said(wrong), said(right)] == [("barley", "outlier"), ("barley", "pass")]
    assert "looks like wheat, not barley" in wrong["reasons"][0]


@pytest.mark.parametrize(("classes", "decision"), [(["wheat"], "pass"), (["rye"], "fail")])
def test_a_limit_can_require_a_class(intake, classes, decision):
    own = {"models": ["wheat.onnx", "grain.onnx"], "limits": {"grain": {"classes": classes}}}
    result = intake("wheat", wheat=own).start().scan(product="wheat")
    assert (result["identity"]["grain"]["identity"], result["decision"]) == ("wheat", decision)


def test_a_model_that_can_recognise_no_product_stops_the_start(intake):
    assert "is no identity model" in refused("run", intake("wheat", identify="wheat.onnx").file)


def test_the_identity_model_is_pushed_and_rolled_back_like_any_other(
    intake, mosquitto, tmp_path, command
):
    key, new = tmp_path / "rollout.key", tmp_path / "new.onnx"
    create_key(key)
    new.write_bytes(grain_identifier(seed=1))
    keys = {"public_keys": [str(key.with_suffix(".pub"))]}
    station = intake("wheat", url=mosquitto.url, identify="grain.onnx", rollout=keys).start()
    options = ("--key", key, "--mqtt", mosquitto.url, "--to", "north-mill/intake-1")

    def in_use():
        return station.scan()["identity"]["grain"]["model"]

    first = in_use()
    command("push", new, *options)
    assert first != in_use() == station.health()["identify"]["id"]
    command("rollback", *options)
    assert in_use() == first
