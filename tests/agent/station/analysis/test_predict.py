import numpy as np
import pytest

from nirmill_agent.model import Model
from nirmill_agent.model.harvest import When
from nirmill_agent.results.limits import Limit
from nirmill_agent.results.rules import Rules
from nirmill_agent.station.acquisition.sample import Scans
from nirmill_agent.station.analysis.predict import findings_of, predict
from tests.support.bench_driver import AXIS_NM, absorbance_of
from tests.support.station import toy_model

LIMITS = {"protein": Limit(min=11.5), "moisture": Limit(max=14, decide="value")}


def scans_of(*proteins, **facts):
    return Scans(AXIS_NM, np.array([absorbance_of(protein) for protein in proteins]), **facts)


def judge(scans, models, limits):
    return Rules(limits=limits).apply(findings_of(scans, predict(scans, models, When("2026"))))


def outcomes(judgement):
    return {name: part["limit"]["outcome"] for name, part in judgement["values"].items()}


def test_each_model_answers_for_itself_and_the_worst_sets_the_status():
    models = [Model(toy_model()), Model(toy_model("moisture", 1.9, instrument=["B7"]))]
    judgement = judge(scans_of(12, serial="B7"), models, LIMITS)
    assert (judgement["status"], outcomes(judgement)) == ("ok", dict.fromkeys(LIMITS, "pass"))
    assert [part["model"] for part in judgement["values"].values()] == [m.id for m in models]
    judgement = judge(scans_of(12, serial="B1"), models, LIMITS)
    assert judgement["status"] == "outlier"
    assert outcomes(judgement) == dict.fromkeys(LIMITS, "inconclusive")


def test_a_scan_short_of_one_models_range_is_never_extrapolated():
    models = [Model(toy_model()), Model(toy_model("moisture", axis_nm=np.linspace(900, 2500, 9)))]
    judgement = judge(scans_of(12), models, LIMITS)
    assert (judgement["status"], judgement["values"]["moisture"]["value"]) == ("invalid", None)
    assert judgement["values"]["protein"]["value"] == pytest.approx(12)
    assert "900-2500 nm is needed" in judgement["reasons"][0]


def test_one_unusable_repeat_leaves_no_value():
    judgement = judge(scans_of(12, np.nan), [Model(toy_model())], {"protein": Limit(min=11.5)})
    assert (judgement["status"], outcomes(judgement)) == ("invalid", {"protein": "inconclusive"})
