"""A correction changes what it names, and nothing else."""

import pytest

from nirmill_drivers.errors import NirmillError
from tests.support.intake import WHEAT
from tests.support.station import fill_journal

TAGS = {"ticket": "1", "tonnes": "27.5"}
EASIER = [{"name": "A", "bin": 1, "limits": {"protein": {"min": 11}}}, {"name": "B", "bin": 2}]


def rename(desk, how, seqs, old, new):
    for which in [{"lot": old}] if how == "lot" else [{"seq": seq} for seq in seqs]:
        reply = desk.correct(sample=new, **which)
    return reply


@pytest.mark.parametrize("how", ["lot", "seq"])
def test_a_corrected_id_keeps_the_weight_and_the_ticket(desk, how):
    desk.truck("T7", ticket="1")
    desk.tag("T7", tonnes="27.5")
    rename(desk, how, (1, 2, 3), "T7", "T17")
    assert desk.loads("sample", "scans", "tags", "grade") == [("T17", [1, 2, 3], TAGS, "A")]
    assert [row["sample"] for row in desk.export()] == ["T17"] * 3
    shown = desk.restart().health()["lot"]
    assert (shown["sample"], shown["average"]["decision"]) == ("T17", "pass")


def test_an_open_lot_goes_on_under_its_corrected_id(desk):
    key = desk.truck("T7", count=2, **TAGS)
    desk.correct(lot="T7", sample="T17")
    assert desk.probe()["sample"] == "T17"
    assert desk.loads("id", "revision", "tags") == [(key, 1, TAGS)]


@pytest.mark.parametrize("is_there", [False, True])
def test_a_moved_probe_takes_no_tags_along(desk, is_there):
    desk.truck("T7", **TAGS)
    if is_there:
        desk.truck("T8", count=2)
    assert "it is in lot T8" in desk.correct(seq=3, sample="T8")["message"]
    assert desk.loads("sample", "scans", "tags") == [
        ("T7", [1, 2], TAGS),
        ("T8", [3, 4, 5] if is_there else [3], {}),
    ]


@pytest.mark.parametrize("how", ["lot", "seq"])
def test_a_trailer_that_is_given_its_trucks_plate_stays_another_lot(desk, how):
    desk.truck("AB-1", **TAGS)
    desk.truck("AB-7", 12, ticket="2")
    rename(desk, how, (4, 5, 6), "AB-7", "AB-1")
    assert desk.loads("sample", "scans", "tags", "grade") == [
        ("AB-1", [1, 2, 3], TAGS, "A"),
        ("AB-1", [4, 5, 6], {"ticket": "2"}, "B"),
    ]


def test_where_two_lots_fit_the_station_asks_and_takes_a_key(desk):
    first, second = (desk.truck("AB-1", count=2, ticket=ticket) for ticket in "12")
    desk.truck("X")
    for which in ({"lot": "AB-1", "sample": "AB-2"}, {"seq": 5, "sample": "AB-1"}):
        with pytest.raises(NirmillError, match=f"2 lots fit.*{second}.*{first}"):
            desk.correct(**which)
    assert not any(event["kind"] == "correction" for event in desk.messages("events"))
    desk.correct(seq=5, lot=first)
    desk.correct(lot=second, sample="AB-2")
    assert desk.loads("sample", "scans") == [("AB-1", [1, 2, 5]), ("AB-2", [3, 4]), ("X", [6, 7])]


@pytest.mark.parametrize("how", ["lot", "seq"])
@pytest.mark.parametrize(
    "change",
    [
        {"grades": EASIER},
        {
            "derived": {"wet_gluten": WHEAT["derived"]["gluten"]},
            "grades": [{"name": "A", "limits": {"wet_gluten": {"min": 20}}}, {"name": "feed"}],
        },
        {"lot": None},
    ],
)
def test_a_lot_keeps_the_rules_under_which_it_was_measured(desk, how, change):
    desk.truck("T7", 12)
    rename(desk.restart(**change), how, (1, 2, 3), "T7", "T17")
    [lot] = desk.lots().values()
    assert (lot["sample"], lot["grade"], lot["bin"]) == ("T17", "B", 2)
    assert lot["values"]["gluten"]["value"] == pytest.approx(27)


@pytest.mark.parametrize("change", [{"grades": EASIER, "derived": None}, {"lot": None}])
def test_an_open_lot_ends_under_the_rules_of_its_first_probe(desk, change):
    desk.truck("T7", 12, count=1)
    assert "bin" not in desk.restart(**change).probe(12)
    desk.probe(12)
    assert (desk.loads("scans", "grade"), desk.plc()[:2]) == ([([1, 2, 3], "B")], ("pass", 2))


@pytest.mark.parametrize("also", [{}, {"sample": "T17"}])
def test_a_whole_lot_is_judged_again_as_another_product_with_its_tags(new_desk, also):
    desk = new_desk(others={"feed": WHEAT | {"grades": EASIER}})
    desk.ask("label", product="wheat")
    key = desk.truck("T7", 12, **TAGS)
    desk.correct(lot="T7", product="feed", **also)
    assert desk.loads("sample", "product", "scans", "grade", "tags", "merged") == [
        (also.get("sample", "T7"), "feed", [4, 5, 6], "A", TAGS, [key])
    ]
    assert desk.plc()[0] == "none"


def test_a_probe_from_before_its_id_joins_the_lot_that_waits(desk):
    desk.probe()
    desk.label("T7", **TAGS)
    desk.correct(seq=1, sample="T7")
    assert desk.probe(count=2)["lot"]["average"]["grade"] == "A"
    assert desk.loads("scans", "tags") == [([1, 2, 3], TAGS)]


def test_a_lot_is_corrected_whole_while_its_retest_waits(desk):
    key = desk.truck("T7", 9)
    desk.label("T7", retest=True)
    desk.correct(lot="T7", sample="T17")
    desk.correct(seq=1, lot=key)
    assert [row["sample"] for row in desk.export()] == ["T17"] * 3
    desk.probe(count=3)
    assert [(lot["revision"], lot["sample"]) for lot in desk.messages("lots")] == [
        (1, "T7"),
        *((revision, "T17") for revision in (2, 3, 4)),
    ]


@pytest.mark.parametrize("probes", [3, None])
def test_a_renamed_lot_takes_along_the_probes_that_its_retests_replaced(desk, probes):
    desk.restart(lot=probes and {"scans": probes})
    desk.truck("T7", 9, count := probes or 1)
    for _ in range(2):
        desk.label("T7", retest=True)
        desk.probe(count=count)
    desk.correct(seq=count + 1, sample="T8")
    desk.correct(lot="T7", sample="T17")
    ids = [row["sample"] for row in desk.export()]
    assert ids == ["T17"] * count + ["T8"] + ["T17"] * (2 * count - 1)


def test_replaced_probes_also_get_an_id_that_is_corrected_with_the_product(new_desk):
    desk = new_desk(others={"feed": WHEAT})
    desk.ask("label", product="wheat")
    desk.truck("T7", 9)
    desk.label("T7", retest=True)
    desk.probe(count=3)
    desk.correct(lot="T7", sample="T17", product="feed")
    assert [row["sample"] for row in desk.export()] == ["T17"] * 9
    assert desk.loads("sample", "product", "scans") == [("T17", "feed", [7, 8, 9])]


def test_the_result_before_a_retest_comes_back_under_the_lots_corrected_id(desk):
    desk.truck("T7", 9, **TAGS)
    desk.label("T7", retest=True)
    desk.probe(count=3)
    desk.correct(lot="T7", sample="T17")
    rename(desk, "seq", (4, 5, 6), "T17", "T8")
    assert sorted(desk.loads("sample", "scans", "tags")) == [
        ("T17", [1, 2, 3], TAGS),
        ("T8", [4, 5, 6], {}),
    ]


def test_a_probe_that_a_retest_replaced_takes_no_tags_along(desk):
    desk.truck("T7", 9, **TAGS)
    desk.label("T7", retest=True)
    desk.probe(count=3)
    desk.correct(seq=1, sample="T8")
    assert desk.loads("sample", "scans", "tags") == [("T7", [4, 5, 6], TAGS), ("T8", [1], {})]


def test_a_correction_can_complete_the_open_lot(desk):
    desk.probe(sample="T77")
    desk.probe(count=2, sample="T7")
    desk.correct(seq=1, sample="T7")
    lot = desk.health()["lot"]
    assert (lot["closed"], lot["scans"], lot["average"]["grade"]) == (True, 3, "A")


def test_a_corrected_product_moves_a_closed_lot(new_desk):
    feed = {"models": ["protein.onnx"], "lot": {"scans": 3}, "limits": {"protein": {"max": 12}}}
    desk = new_desk(others={"feed": feed})
    desk.probe(count=3, product="feed", sample="T7")
    for seq in (1, 2, 3):
        desk.correct(seq=seq, product="wheat")
    revisions = desk.messages("lots")
    lots = {lot["product"]: lot for lot in revisions}
    assert (len(revisions), lots["feed"]["scans"]) == (7, [])
    assert desk.loads("sample", "product", "scans", "grade") == [("T7", "wheat", [4, 5, 6], "A")]


def test_probing_goes_on_after_the_product_of_an_open_lot_was_corrected(new_desk):
    desk = new_desk(others={"feed": WHEAT})
    desk.probe(count=2, product="feed", sample="T7")
    for seq in (1, 2):
        desk.correct(seq=seq, product="wheat")
    assert desk.probe(product="wheat", sample="T7")["lot"]["average"]["grade"] == "A"
    [row] = desk.export("--lots")
    assert (row["product"], row["scans"]) == ("wheat", "3;4;5")


def test_a_result_from_before_lots_is_corrected_without_spoiling_one(desk):
    others = {"feed": {"models": ["protein.onnx"]}}
    journal = fill_journal(desk.stop(), 2)
    desk.restart(others).probe(count=3, product="wheat", sample="T7")
    desk.correct(seq=1, sample="T7", journal=journal)
    assert desk.correct(seq=2, product="feed")["data"]["result"]["decision"] == "measured"
    assert desk.loads("revision", "scans", "decision") == [(1, [3, 4, 5], "pass")]


def test_a_lot_is_not_added_up_again_without_its_pruned_scans(desk):
    desk.truck("T7")
    with desk.parts.journal.store.transaction() as tables:
        tables.execute("DELETE FROM results WHERE number = 1")
    with pytest.raises(NirmillError, match="pruned"):
        desk.restart().correct(seq=3, sample="T8")
    assert desk.loads("revision", "scans") == [(1, [1, 2, 3])]
