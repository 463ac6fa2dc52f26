"""A stream that is longer than its checkpoint, across restarts and steps of the clock."""

from datetime import UTC, datetime

import msgspec
import pytest

from nirmill_agent.protocol.wire import timestamp
from nirmill_agent.station.lots import builder
from nirmill_agent.station.lots.builder import LotBuilder, LotState
from tests.support.findings import findings, rules

RULES = rules("limits.protein = { min = 11 }\nlot = { window_s = 5 }")


def result(seq, protein, at_s, **more):
    time = timestamp(datetime.fromtimestamp(1.8e9 + at_s, UTC))
    facts = {"sample": "BIN-4", "product": "flour", "journal": "j", "seq": seq, "time": time}
    return findings(protein=protein) | facts | more


def test_a_restart_at_any_scan_keeps_the_mean_and_the_moving_average(monkeypatch):
    monkeypatch.setattr(builder, "MOST_SCANS_LISTED", 10)
    results = [result(seq, 12 + seq % 7 / 10, seq) for seq in range(1, 45)]
    lot = LotBuilder(LotState.beginning_with(results[0], RULES.lot), RULES)
    for each in results:
        if lot.add(each):
            stored = msgspec.json.encode(lot.state)
        state = msgspec.json.decode(stored, type=LotState)
        again = LotBuilder(state, RULES, results[state.seqs[0] - 1 : each["seq"]])
        assert again.lot.usable == lot.lot.usable
        means = [it.lot.summary()["values"]["protein"]["value"] for it in (lot, again)]
        assert means[0] == pytest.approx(means[1])
    assert state.sums.totals["scans"] == 30


def test_neither_a_clock_step_nor_a_scan_judged_again_brings_back_an_old_average():
    results = [result(seq, 14, seq) for seq in range(1, 6)]
    results += [result(seq, 9, seq - 3600) for seq in range(6, 13)]
    results += [result(13, 14, -4000, history=True, corrects={})]
    lot = LotBuilder(LotState.beginning_with(results[0], RULES.lot), RULES, results).lot
    assert lot.average["values"]["protein"]["value"] == pytest.approx(9)
    assert lot.totals["scans"] == 13
