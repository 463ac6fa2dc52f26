"""The arithmetic and the decisions of lots, apart from any station."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nirmill_agent.results.lots.probes import ProbedLot
from nirmill_agent.results.lots.stream import StreamLot
from tests.support.findings import findings, rules, value

RULES = rules("""
limits.protein = { min = 11 }
grades = [{ name = "A", bin = 1, limits.protein = { min = 13 } }, { name = "B", bin = 2 }]
""")


def probe(given):
    if isinstance(given, str):
        return findings(given, protein=None if given == "invalid" else 30)
    return given if isinstance(given, dict) else findings(protein=given)


def probed(*probes, needed=3, most=6):
    lot = ProbedLot(RULES, needed, most)
    for seq, each in enumerate(probes, 1):
        lot.add(seq, probe(each))
    return lot


def repeatable(*proteins):
    return [findings(protein=value(each, repeatability=0.2)) for each in proteins]


@given(st.lists(st.floats(12, 12.9), min_size=2, max_size=9))
def test_mean_and_spread_equal_numpys(proteins):
    part = probed(*proteins).summary()["values"]["protein"]
    assert part["value"] == pytest.approx(np.mean(proteins))
    assert part["spread"] == pytest.approx(np.std(proteins, ddof=1), abs=1e-7)
    assert (part["least"], part["most"]) == (min(proteins), max(proteins))


def test_only_the_sampling_part_of_the_interval_shrinks():
    def half_width(n_probes):
        return probed(*repeatable(*[12] * n_probes)).summary()["values"]["protein"]["high"] - 12

    shared = np.sqrt(0.5**2 - (1.96 * 0.2) ** 2)
    assert half_width(1) == pytest.approx(0.5)
    assert shared < half_width(100) < shared + 0.01 < half_width(3) < 0.4


def test_the_operator_is_told_which_probe_comes_next():
    advice = [probed(*[14] * taken).advice() for taken in range(4)]
    assert advice == ["probe 1 of 3", "probe 2 of 3", "probe 3 of 3", None]
    lot = probed(14, 14.2, 13.8).summary()
    assert (lot["decision"], lot["grade"], lot["bin"], lot["complete"]) == ("pass", "A", 1, True)


def test_more_probes_are_asked_for_only_where_they_could_decide():
    near = repeatable(11.35, 11.35, 11.35)
    assert probed(*near).summary()["decision"] == "inconclusive"
    assert "could settle" in probed(*near).advice()
    assert probed(*near, most=3).advice() is None
    assert probed(*repeatable(11.05, 11.05, 11.05)).advice() is None


def test_an_incomplete_lot_may_fail_but_never_passes():
    lots = [probed(protein).summary() for protein in (14, 9)]
    assert [(lot["decision"], lot["complete"]) for lot in lots] == [
        ("inconclusive", False),
        ("fail", False),
    ]


def test_a_flagged_probe_is_named_left_out_and_replaced():
    assert probed(14, "outlier", 14).advice() == "probe again: a probe was flagged"
    assert probed(14, "outlier", 14).summary()["decision"] == "outlier"
    lot = probed(14, "outlier", 14, "invalid", 14)
    summary = lot.summary()
    assert (lot.advice(), summary["decision"], summary["flagged"]) == (None, "pass", [2, 4])
    assert (summary["values"]["protein"]["value"], summary["scans"]) == (14, [1, 2, 3, 4, 5])
    assert summary["reasons"][0] == "probe 2 is left out of the mean: it is outlier"


def test_probing_on_cannot_outvote_a_load_with_many_outliers():
    assert probed(14, "outlier", "outlier").advice() is None
    lot = probed(14, "outlier", "outlier", 14, 14, 14).summary()
    assert (lot["decision"], lot["grade"], lot["bin"]) == ("outlier", None, None)
    assert probed("invalid", "invalid", "invalid").summary()["decision"] == "invalid"


@pytest.mark.parametrize(
    "probes",
    [
        (12, 12.1, 14),
        [findings(protein=12, verdict=each) for each in ("genuine", "suspect", "genuine")],
        [findings(protein=12, candidates=[each]) for each in ("Asano", "Asano", "Jule")],
    ],
)
def test_a_layered_load_is_reported_and_does_not_pass(probes):
    lot = probed(*probes)
    summary = lot.summary()
    assert (summary["layered"], summary["decision"], lot.advice()) == (True, "inconclusive", None)
    assert "layered" in summary["reasons"][0]


def test_probes_on_different_bases_are_never_averaged():
    dry = findings(protein=value(14, moisture_basis=0))
    lot = probed(12, dry, dry).summary()
    assert (lot["values"]["protein"]["value"], lot["flagged"], lot["complete"]) == (14, [1], False)


def flow(scans, window_s=5, hold_s=3):
    """Return the stream after one scan a second, and its average after each."""
    stream, averages = StreamLot(RULES, window_s, hold_s), []
    for second, each in enumerate(scans):
        stream.add(second + 1, probe(each), second)
        averages.append(stream.average)
    return stream, averages


@given(st.lists(st.floats(9, 15) | st.just("invalid"), min_size=1, max_size=30))
def test_the_moving_average_skips_gaps_and_never_passes_what_it_should_not(scans):
    for last, average in enumerate(flow(scans)[1]):
        window = [each for each in scans[max(last - 4, 0) : last + 1] if each != "invalid"]
        part = average["values"]["protein"]
        assert part["value"] == (pytest.approx(np.mean(window)) if window else None)
        assert average["decision"] != "pass" or part["low"] >= 11
        assert average["grade"] != "A" or part["value"] >= 13


def test_a_stream_at_its_limit_does_not_flicker():
    scans = [11.6, 11.4] * 10 + [12] * 5
    unheld, held = ([a["decision"] for a in flow(scans, 1, hold)[1]] for hold in (0, 3))
    assert unheld[:4] == ["pass", "inconclusive"] * 2
    assert held == ["pass", *["inconclusive"] * 22, "pass", "pass"]


def test_a_stream_of_mostly_outliers_is_an_outlier():
    decisions = [each["decision"] for each in flow([12] * 5 + ["outlier"] * 3)[1]]
    assert decisions[-2:] == ["pass", "outlier"]


def test_a_closed_stream_has_its_mean_range_and_time_out_of_limits():
    scans = [12] * 10 + [10] * 4 + ["invalid"] + [12.5] * 6
    lot = flow(scans, window_s=1)[0].summary()
    part = lot["values"]["protein"]
    assert (part["value"], part["least"], part["most"]) == (pytest.approx(11.75), 10, 12.5)
    assert lot["stream"] == {
        "first_seq": 1,
        "scans": 20,
        "skipped": 1,
        "duration_s": 20,
        "out_of_limits_s": 4,
    }
    assert (lot["flagged"], lot["reasons"]) == ([15], ["out of limits for 4 s, 20% of the time"])
