"""One truck, one lot: which lot an id, a tag or a retest means."""

import time

import pytest

from nirmill_agent.codes import plain_tags, tonnes_of
from nirmill_drivers.errors import NirmillError

HOUR_S = 3600


@pytest.mark.parametrize("ago_s", [0, HOUR_S])
@pytest.mark.parametrize("first", [{}, {"ticket": "1"}, {"tonnes": "41"}])
def test_a_late_weight_goes_to_its_truck_and_leaves_the_next_alone(desk, ago_s, first):
    desk.truck("T7", ago_s=ago_s, **first)
    desk.label("T8", ticket="2")
    desk.label("T7", tonnes="27,5")
    desk.probe(12, 3)
    assert desk.loads("sample", "grade", "tags") == [
        ("T7", "A", first | {"tonnes": "27.5"}),
        ("T8", "B", {"ticket": "2"}),
    ]


def test_tag_works_at_any_time_and_never_names_the_next_load(desk):
    desk.truck("T7", ago_s=100 * HOUR_S, note="wet", tonnes="41")
    assert "lot T7" in desk.tag("t7", Tonnes="27.5 t", note="")["message"]
    assert (desk.health()["sample"], desk.loads("tags")) == (None, [({"tonnes": "27.5"},)])
    desk.label("T8")
    desk.tag("T8", ticket="2")
    assert desk.probe()["tags"] == {"ticket": "2"}
    with pytest.raises(NirmillError, match="no lot T9"):
        desk.tag("T9", tonnes="1")


def test_a_tag_leaves_the_plc_its_pass(desk):
    desk.truck("T7")
    desk.tag("T7", tonnes="27.5")
    assert desk.plc()[:2] == ("pass", 1)


@pytest.mark.parametrize("probes", [1, 3])
@pytest.mark.parametrize("by_scan", [False, True])
def test_another_ticket_is_another_lot(desk, probes, by_scan):
    desk.truck("AB-1", count=probes, ticket="1", tonnes="20")
    trailer = {"ticket": "2", "tonnes": "12"}
    if by_scan:
        desk.probe(12, 3, sample="AB-1", tags=trailer)
    else:
        desk.truck("AB-1", 12, **trailer)
    desk.tag("AB-1", ticket="1", tonnes="19")
    assert [(len(scans), tags) for scans, tags in desk.loads("scans", "tags")] == [
        (probes, {"ticket": "1", "tonnes": "19"}),
        (3, trailer),
    ]


def test_without_a_ticket_an_unclear_label_asks_and_changes_nothing(desk):
    desk.truck("AB-1", ago_s=HOUR_S, supplier="Acme", tonnes="20")
    for tags in ({"tonnes": "25"}, {"supplier": "Acme", "tonnes": "25"}, {"supplier": "Baker"}):
        with pytest.raises(NirmillError, match="or another visit"):
            desk.label("AB-1", **tags)
    assert (desk.health()["sample"], desk.loads("revision")) == (None, [(1,)])


def test_a_plate_that_comes_back_another_day_is_another_visit(desk):
    for ago_s in (24 * HOUR_S, 0):
        desk.truck("AB-1", ago_s=ago_s, supplier="Acme", tonnes="20")
    assert desk.loads("scans") == [([1, 2, 3],), ([4, 5, 6],)]


def test_a_retest_replaces_the_result_and_keeps_the_tags(desk):
    key = desk.truck("T900", 9, ticket="7", tonnes="25")
    desk.truck("T901")
    assert desk.label("T900", retest=True)["lot"] == key
    desk.tag("T900", tonnes="24")
    assert desk.lots()[key]["decision"] == "fail", "it holds until there is another"
    desk.probe(14, 3)
    lot = desk.lots()[key]
    assert (lot["decision"], lot["scans"], lot["retests"]) == ("pass", [7, 8, 9], 1)
    assert (lot["tags"], "history" in lot) == ({"ticket": "7", "tonnes": "24"}, False)
    assert (len(desk.lots()), desk.plc()[:2]) == (2, ("pass", 1))
    assert desk.label("T900", retest=True, once=True)["repeat"]
    assert desk.health()["sample"] is None


def test_a_retest_that_is_never_probed_changes_nothing(desk):
    desk.truck("T900", 9)
    desk.label("T900", retest=True)
    desk.truck("T901")
    assert desk.loads("sample", "revision", "decision") == [
        ("T900", 1, "fail"),
        ("T901", 1, "pass"),
    ]


def test_a_finished_ticket_is_not_counted_twice(desk):
    tags = {"ticket": "7", "tonnes": "25"}
    desk.truck("T900", 9, **tags)
    assert desk.label("T900", **tags)["sample"] is None
    with pytest.raises(NirmillError, match="retest"):
        desk.probe(sample="T900", tags=tags)
    assert len(desk.lots()) == 1


def test_a_repeated_request_brings_back_no_weight(desk):
    def put(tonnes):
        return desk.label("T7", once=True, ticket="1", tonnes=tonnes)

    key = put("41")["lot"]
    desk.probe(count=3)
    put("27")
    desk.tag("T7", tonnes="27.5")
    desk.label("T8")
    assert {(it["lot"], it["repeat"]) for it in (put("41"), put("27"))} == {(key, True)}
    assert (desk.lots()[key]["tags"]["tonnes"], desk.health()["sample"]) == ("27.5", "T8")


def test_tags_without_an_id_never_go_to_a_truck_that_is_being_probed(desk):
    desk.truck("T7", count=1, supplier="Acme")
    for name in ("label", "scan"):
        with pytest.raises(NirmillError, match="enter its id"):
            desk.ask(name, tags={"supplier": "Baker"})
    assert desk.probe(tags={"supplier": "Acme"})["lot"]["scans"] == 2


@pytest.mark.parametrize("text", ["2400417", "27500", "27,500", "0", "-1", "nan", "1e3", "27 kg"])
def test_a_weight_that_no_load_has_is_refused(text):
    assert tonnes_of({"tonnes": text}) is None
    with pytest.raises(NirmillError, match="not a weight"):
        plain_tags({"TONNES": text})


def test_an_unfinished_lot_can_be_probed_on_but_not_after_its_time_out(new_desk):
    desk = new_desk(lot={"scans": 3, "timeout_s": 30})
    desk.truck("T7", count=2, ticket="1")
    desk.truck("T8", count=2, ago_s=60)
    desk.truck("T7", count=1)
    assert desk.plc()[:2] == ("pass", 1)
    desk.truck("T8")
    assert desk.loads("sample", "scans") == [("T7", [1, 2, 5]), ("T8", [3, 4]), ("T8", [6, 7, 8])]


@pytest.mark.parametrize("most", [3, 6])
@pytest.mark.parametrize("is_entered", [False, True])
def test_one_more_probe_of_a_passed_truck_gives_no_fresh_pass(new_desk, most, is_entered):
    desk = new_desk(lot={"scans": 3, "max_scans": most})
    desk.truck("T7")
    if is_entered:
        desk.label("T7")
    desk.probe(doubts=["a stone"], sample="T7")
    assert desk.plc()[:2] == ("none", 0)
    assert sum("history" not in lot for lot in desk.messages("lots")) == 1
    assert max(len(scans) for (scans,) in desk.loads("scans")) <= most


def test_an_id_is_released_when_its_lot_times_out(new_desk):
    desk = new_desk(lot={"scans": 3, "timeout_s": 0.05})
    desk.truck("T7", count=1)
    time.sleep(0.06)
    assert desk.probe()["sample"] is None
    assert desk.loads("closed_by", "decision", "bin") == [("timeout", "inconclusive", None)]


def test_a_probe_that_is_being_made_when_its_lot_closes_still_joins_it(desk, monkeypatch):
    desk.truck("T7", count=2, ago_s=HOUR_S, tonnes="25")
    pipeline = desk.parts.pipeline

    def close_meanwhile(sample, analyse=pipeline.analyse):
        desk.parts.pit.close(None)
        return analyse(sample)

    monkeypatch.setattr(pipeline, "analyse", close_meanwhile)
    desk.probe()
    assert desk.loads("scans", "decision") == [([1, 2, 3], "pass")]


def test_a_product_without_lots_takes_tags_and_retests(new_desk):
    desk = new_desk(lot=None)
    assert "lot" not in desk.probe(9, sample="T7", tags={"ticket": "1"})
    assert desk.lots() == {}
    desk.tag("T7", tonnes="25")
    desk.label("T7", retest=True)
    desk.probe(14)
    assert desk.loads("scans", "bin", "tags") == [([2], 1, {"ticket": "1", "tonnes": "25"})]


def test_the_check_cell_takes_no_id_from_a_lot_and_keeps_none_alive(desk):
    desk.label("T7")
    for _ in range(2):
        check = desk.probe(check=True)
        assert desk.probe()["sample"] == "T7"
    desk.correct(seq=check["seq"], sample="T7")
    desk.label("check-cell")
    desk.ask("close")
    assert [desk.probe()["sample"] for _ in range(2)] == ["check-cell", None]
    assert desk.loads("revision", "sample", "scans") == [(1, "T7", [2, 4])]


def test_further_probes_and_late_tags_revise_the_lot(new_desk):
    desk = new_desk(lot={"scans": 3, "max_scans": 4})
    desk.probe(count=4, sample="T7")
    desk.label("T7", tonnes="27.5")
    assert len(desk.lots()) == 1
    assert [(it["revision"], len(it["scans"]), it["tags"]) for it in desk.messages("lots")] == [
        (1, 3, {}),
        (2, 4, {}),
        (3, 4, {"tonnes": "27.5"}),
    ]
