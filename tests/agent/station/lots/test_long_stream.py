"""Streams: across restarts, corrections and steps of the clock, and what the PLC gets of them."""

import numpy as np
import pytest

from nirmill_agent.results.lots import stream
from nirmill_agent.station.control import corrections
from nirmill_agent.station.journal.journal import Journal
from nirmill_agent.station.lots import stored

STREAM = {"window_s": 600}


@pytest.fixture
def desk(new_desk, monkeypatch):
    """Ten scans count as a long stream."""
    for module in (stream, stored):
        monkeypatch.setattr(module, "MOST_SCANS_LISTED", 10)
    monkeypatch.setattr(corrections, "_RENAMED_AT_ONCE", 7)
    desk = new_desk(lot=STREAM)
    desk.label("BIN-4")
    return desk


def totals(lot):
    return [lot["stream"]["scans"], *map(lot["values"]["protein"].get, ("value", "least", "most"))]


def expected(proteins):
    return pytest.approx([len(proteins), np.mean(proteins), min(proteins), max(proteins)])


def test_a_restart_at_any_scan_keeps_the_mean_and_the_moving_average(desk):
    proteins = [12 + seq % 7 / 10 for seq in range(25)]
    for count, protein in enumerate(proteins, 1):
        progress = (desk.restart(lot=STREAM) if count % 2 else desk).probe(protein)["lot"]
        assert progress["scans"] >= min(count, 10)
    desk.ask("close")
    [lot] = desk.lots().values()
    assert totals(lot) == expected(proteins)


def test_a_restart_keeps_exactly_the_scans_in_the_window(desk):
    lot, proteins = {"window_s": 50}, [12 + seq % 7 / 10 for seq in range(25)]
    for count, protein in enumerate(proteins, 1):
        progress = desk.restart(lot=lot).probe(protein, ago_s=20 * (25 - count))["lot"]
        average = progress["average"]["values"]["protein"]["value"]
        assert average == pytest.approx(np.mean(proteins[:count][-3:]))


@pytest.mark.parametrize("is_closed", [False, True])
def test_a_correction_reads_no_other_scan_and_leaves_exact_sums(desk, monkeypatch, is_closed):
    proteins = [12, 9, *np.linspace(13, 14, 40), 17]
    for protein in proteins:
        desk.probe(protein)
    if is_closed:
        desk.ask("close")
    with monkeypatch.context() as patched:
        patched.delattr(Journal, "holding")
        for seq in (2, 43):
            desk.correct(seq=seq, sample="BIN-3")
    if not is_closed:
        desk.restart(lot=STREAM).ask("close")
    by_id = {lot["sample"]: totals(lot) for lot in desk.lots().values()}
    assert by_id == {"BIN-4": expected([12, *proteins[2:-1]]), "BIN-3": expected([9, 17])}


def test_a_scan_leaves_its_own_run_and_not_another_under_the_same_id(desk):
    first = desk.probe(12, count=3)["lot"]["id"]
    desk.ask("close")
    second = desk.probe(14, count=12, sample="BIN-4")["lot"]["id"]
    desk.correct(seq=1, lot=second)
    for seq in (2, 1):
        desk.correct(seq=seq, sample="BIN-3")
    desk.ask("close")
    assert [totals(desk.lots()[key]) for key in (first, second)] == [
        expected([12]),
        expected([14] * 12),
    ]


def test_a_long_stream_is_renamed_with_all_its_scans(desk):
    desk.probe(count=25)
    desk.correct(lot="BIN-4", sample="BIN-5")
    desk.restart(lot=STREAM).probe()
    desk.ask("close")
    assert [row["sample"] for row in desk.export()] == ["BIN-5"] * 26
    assert [(lot["sample"], lot["stream"]["scans"]) for lot in desk.lots().values()] == [
        ("BIN-5", 26)
    ]


def test_a_step_of_the_clock_brings_back_no_old_average(new_desk):
    desk = new_desk(lot={"window_s": 5})
    for second in range(12):
        result = desk.probe(14 if second < 5 else 9, ago_s=3600 * (second >= 5) + 20 - second)
    assert result["lot"]["average"]["values"]["protein"]["value"] == pytest.approx(9)


def test_a_scan_judged_again_brings_back_no_old_average(new_desk):
    desk = new_desk(lot={"window_s": 5})
    desk.probe(14, ago_s=60, sample="BIN-3")
    desk.probe(9, count=3, sample="BIN-4")
    desk.correct(seq=1, sample="BIN-4")
    progress = desk.probe(9, sample="BIN-4")["lot"]
    assert progress["average"]["values"]["protein"]["value"] == pytest.approx(9)
    desk.ask("close")
    assert totals(desk.lots()[progress["id"]]) == expected([14, 9, 9, 9, 9])


def test_the_pass_goes_when_only_invalid_scans_follow(desk):
    desk.probe(ago_s=30)
    desk.probe(None)
    assert desk.plc() == ("pass", 1, 30), "one gap is skipped, and the age is the good scan's"
    assert "unusable" in desk.probe(None)["lot"]["average"]["reasons"][0]
    assert desk.plc()[:2] == ("inconclusive", 0)


def test_closing_a_stream_gives_the_plc_no_decision(new_desk):
    desk = new_desk(lot={"window_s": 5})
    desk.probe(14, count=20, ago_s=60, sample="BIN-4")
    desk.probe(9)
    assert desk.plc()[0] == "fail"
    desk.ask("close")
    assert (desk.loads("decision"), desk.plc()[:2]) == ([("pass",)], ("none", 0))


def test_changed_rules_begin_a_new_lot_under_the_same_id_without_the_weight(desk):
    desk.tag("BIN-4", supplier="Acme", tonnes="90")
    desk.probe(12)
    desk.restart(lot=STREAM, limits={"protein": {"min": 12.5}}).probe(12)
    desk.ask("close")
    assert desk.loads("sample", "decision", "tags") == [
        ("BIN-4", "pass", {"supplier": "Acme", "tonnes": "90"}),
        ("BIN-4", "fail", {"supplier": "Acme"}),
    ]


def test_a_stream_goes_on_under_changed_rules(desk):
    desk.restart(lot=STREAM, derived=None).probe()
    result = desk.restart(lot=STREAM).probe()
    assert (result["sample"], result["lot"]["average"]["decision"]) == ("BIN-4", "pass")
    assert "gluten" in result["lot"]["average"]["values"]
    assert desk.restart().probe(sample="BIN-4")["lot"]["advice"] == "probe 2 of 3"


def test_a_stream_keeps_its_id_through_a_reboot_without_a_clock(desk):
    first, store = desk.probe(), desk.parts.journal.store
    touched = store.recall("pit")["touched"] | {"boot": "another", "synced": False}
    store.save(pit=store.recall("pit") | {"touched": touched})
    result = desk.restart(lot=STREAM).probe()
    assert (result["sample"], result["lot"]["id"]) == ("BIN-4", first["lot"]["id"])
