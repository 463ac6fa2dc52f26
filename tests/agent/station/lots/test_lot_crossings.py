"""Where pushes, retests, settlements and corrections meet in one lot."""

from itertools import count

import pytest

from nirmill_agent.protocol import ed25519, verification
from nirmill_agent.protocol.signing import create_key, read_private_key, sign
from nirmill_agent.station.journal.store import StorageError
from nirmill_drivers.errors import NirmillError
from tests.support.intake import PADDY
from tests.support.intake_desk import Desk
from tests.support.station import toy_model

DRY, DOUBTFUL, WET = 13, 14.4, 16
LOAD = {"ticket": "1", "tonnes": "20", "head_rice": "56"}
RENAMED = [{"name": "top", "bin": 8, "limits": {"head_rice": {"min": 60}}}, {"name": "A", "bin": 9}]
CHANGES = {
    "limits": {"limits": {"moisture": {"max": 12}}},
    "renamed grades": {"grades": RENAMED},
    "no grades": {"grades": None},
    "no head rice": {"entered": None, "derived": None, "grades": None},
    "another range": {"entered": {"head_rice": {"unit": "%", "range": [58, 75]}}},
    "no lots": {"lot": None},
}


@pytest.fixture
def desk(tmp_path):
    (tmp_path / "moisture.onnx").write_bytes(toy_model("moisture"))
    with Desk(tmp_path, "moisture", **PADDY) as opened:
        yield opened


@pytest.fixture
def push(desk, monkeypatch):
    """Sends changed rules as a signed command. The signature is checked in this process."""

    def answer(given, *arguments):
        return ed25519.signer(given, *arguments) if arguments else ed25519.raw_key(given)

    def send(**rules):
        table = {key: rule for key, rule in (PADDY | rules).items() if rule and key != "models"}
        manifest = {"product": "wheat", "rules": table, "counter": next(counters)}
        manifest |= {**desk.parts.journal.origin, "rollback": False, "replace_own": False}
        assert "is active" in desk.ask("push", **sign(manifest, read_private_key(key)))["message"]

    monkeypatch.setattr(verification, "_ask_child", answer)
    key, counters = desk.folder / "rollout.key", count(1)
    desk.configure(rollout={"public_keys": [str(create_key(key))]}).restart(**PADDY)
    return send


def with_brown_rice(desk, rules, **own):
    brown = {key: rule for key, rule in (PADDY | rules).items() if rule}
    desk.restart({"brown": brown}, **PADDY | own).ask("label", product="wheat")


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("probes", [3, None])
@pytest.mark.parametrize(("grade", "expected"), [(None, ("A", 1)), ("b", ("B", 2))])
def test_a_waiting_lot_is_settled_by_its_own_version(desk, push, change, probes, grade, expected):
    rule = {"lot": probes and {"scans": probes}, "harvest": 2026}
    push(**rule)
    desk.truck("T7", DOUBTFUL, probes or 1, ticket="1", tonnes="20")
    version = desk.messages()[-1]["product_version"]
    push(**rule | CHANGES[change] | {"harvest": 2027})
    with pytest.raises(NirmillError, match="no grade top; it has: A, B"):
        desk.settle("T7", grade="top")
    lab = {"moisture": 14.47, "head_rice": 56}
    key = desk.settle("T7", lab=lab, **({"grade": grade} if grade else {}))["data"]["lot"]
    assert (desk.outcome(key), desk.plc()[:2]) == (("pass", *expected), ("pass", expected[1]))
    assert desk.value(key, "dry_tonnes") == pytest.approx(20 * 85.53 / 86)
    assert (desk.value(key, "premium"), desk.lots()[key]["product_version"]) == (6, version)


def test_an_old_file_keeps_the_version_that_judged_it_and_not_that_of_its_time(desk, push):
    desk.restart(**PADDY | {"lot": None})
    push(lot=None, grades=RENAMED)
    desk.take_file(4000, sample="T7", is_named=True, tags={"head_rice": "56"})
    push(lot=None, grades=None)
    assert desk.outcome(desk.tag("T7", tonnes="20")["data"]["lot"]) == ("pass", "A", 9)


def test_a_scan_that_was_judged_again_keeps_the_version_that_did_so(desk):
    with_brown_rice(desk, {"lot": None}, lot=None)
    desk.truck("T7", DRY, 1, **LOAD)
    with_brown_rice(desk, {"lot": None, "grades": RENAMED}, lot=None)
    desk.correct(seq=1, product="brown")
    assert desk.outcome(desk.tag("T7", tonnes="21")["data"]["lot"]) == ("pass", "A", 9)


def test_a_probe_on_another_basis_never_meets_the_limits_of_an_earlier_version(new_desk):
    desk = new_desk(lot={"scans": 1, "max_scans": 2})
    key = desk.truck("T7", 12, 1)
    card = {"unit": "g/kg", "moisture_basis": None, "range": [0, 200], "method": "toy"}
    card |= {"settings": {}, "rmsecv": 1, "samples": 1, "validation": {}}
    (desk.folder / "protein.onnx").write_bytes(toy_model(bias=108, targets={"protein": card}))
    desk.restart(lot={"scans": 1}, limits={"protein": {"min": 100}}, grades=None).truck("T8", 12, 1)
    desk.correct(seq=2, lot=key)
    assert (desk.value(key, "protein"), desk.lots()[key]["flagged"]) == (pytest.approx(12), [2])
    assert desk.outcome(key) == ("pass", "B", 2)


@pytest.mark.parametrize("probes", [3, None])
@pytest.mark.parametrize(
    ("ruling", "moisture", "expected"),
    [
        ("pass", DOUBTFUL, ("inconclusive", "A", None)),
        ("pass", WET, ("fail", None, None)),
        ("fail", DRY, ("pass", "A", 1)),
    ],
)
def test_a_retest_of_a_settled_lot_is_one_load_decided_afresh(
    desk, probes, ruling, moisture, expected
):
    desk.restart(**PADDY | {"lot": probes and {"scans": probes}})
    desk.truck("T7", DOUBTFUL, probes or 1, **LOAD)
    key = desk.settle("T7", ruling, lab={"moisture": 14.2})["data"]["lot"]
    desk.label("T7", retest=True)
    assert (desk.plc()[:2], desk.outcome(key)[0]) == (("none", 0), ruling)
    desk.probe(moisture, probes or 1)
    assert desk.loads("id", "tags", "settled", "binned") == [(key, LOAD, None, None)]
    assert (desk.outcome(key), desk.plc()[:2]) == (expected, (expected[0], expected[2] or 0))
    assert desk.value(key, "dry_tonnes") == pytest.approx(20 * (100 - moisture) / 86)


def test_a_value_that_is_changed_while_a_retest_waits_holds_in_any_case_of_letters(desk):
    key = desk.truck("T7", DRY, **LOAD)
    desk.label("T7", retest=True)
    desk.tag("T7", Head_Rice="45")
    desk.probe(DRY, 3)
    assert (desk.outcome(key), desk.value(key, "premium")) == (("pass", "B", 2), -10)


@pytest.mark.parametrize(("probes", "taken"), [(3, 3), (3, 1), (None, 1)])
@pytest.mark.parametrize("is_settled", [False, True])
def test_a_retest_that_probed_the_next_truck_gives_the_earlier_result_back(
    desk, probes, taken, is_settled
):
    desk.restart(**PADDY | {"lot": probes and {"scans": probes}})
    desk.truck("T7", DOUBTFUL, first := probes or 1, **LOAD)
    if is_settled:
        desk.settle("T7", lab={"moisture": 14})
    key = desk.label("T7", retest=True)["lot"]
    desk.probe(WET, taken)
    desk.tag("T7", tonnes="21")
    moved = list(range(first + 1, first + taken + 1))
    for seq in moved:
        desk.correct(seq=seq, sample="T8")
    assert sorted(desk.loads("sample", "scans", "tags")) == [
        ("T7", list(range(1, first + 1)), LOAD | {"tonnes": "21"}),
        ("T8", moved, {}),
    ]
    assert desk.outcome(key) == (("pass", "A", 1) if is_settled else ("inconclusive", "A", None))
    assert desk.value(key, "dry_tonnes") == pytest.approx(21 if is_settled else 21 * 85.6 / 86)
    assert (desk.plc()[0], desk.health()["open_lots"]) == ("none", [])


@pytest.mark.parametrize(("seq", "decision"), [(1, "pass"), (3, "none")])
def test_a_truck_whose_last_probe_was_of_the_next_one_has_left_the_pit(desk, seq, decision):
    desk.truck("T7", DRY, **LOAD)
    desk.correct(seq=seq, sample="T8")
    desk.settle("T7")
    assert desk.plc()[0] == decision


def test_files_bring_back_no_weight_that_an_earlier_version_has_counted(desk, push):
    for window_s in (60, 90):
        push(lot={"window_s": window_s})
        for _ in range(2):
            desk.take_file(0, sample="run", is_named=True, tags={"Tonnes": "90", "note": "a"})
    assert desk.loads("tags") == [({"Tonnes": "90", "note": "a"},), ({"note": "a"},)]


def test_a_probe_without_an_id_is_still_a_probe_as_another_product(desk):
    with_brown_rice(desk, {})
    desk.probe(DRY)
    assert desk.correct(seq=1, product="brown")["data"]["result"]["lot"]["id"] is None
    desk.ask("label", product="brown")
    desk.truck("T7", DRY, 2, **LOAD)
    desk.correct(seq=2, sample="T7")
    assert desk.loads("scans", "decision") == [([2, 3, 4], "pass")]


def test_a_truck_whose_product_is_corrected_does_not_become_its_waiting_trailer(desk):
    with_brown_rice(desk, {})
    key, trailer = desk.truck("AB-1", DRY, **LOAD), LOAD | {"ticket": "2", "tonnes": "12"}
    desk.ask("label", product="brown", sample="AB-1", tags=trailer)
    desk.correct(lot=key, product="brown")
    desk.probe(WET, 3)
    assert desk.loads("tags", "decision") == [(LOAD, "pass"), (trailer, "fail")]


@pytest.mark.parametrize("taken", [0, 1])
def test_the_weight_counts_once_if_the_first_probes_are_moved_during_a_retest(desk, taken):
    desk.truck("T7", WET, **LOAD)
    desk.label("T7", retest=True)
    for _ in range(taken):
        desk.probe(DRY)
    for seq in (1, 2, 3):
        desk.correct(seq=seq, sample="T8")
    desk.probe(DRY, 3 - taken, sample="T7")
    weighed = dict(desk.loads("sample", "tags"))
    assert weighed == ({"T7": LOAD, "T8": {}} if taken else {"T7": {}, "T8": LOAD})


def test_a_stream_that_was_pushed_while_a_retest_waited_leaves_the_truck_its_result(desk, push):
    key = desk.truck("T7", DRY, **LOAD)
    desk.label("T7", retest=True)
    push(lot={"window_s": 60})
    assert desk.probe(WET)["lot"]["id"] != key
    assert (desk.outcome(key), desk.lots()[key]["tags"]) == (("pass", "A", 1), LOAD)


def test_an_earlier_result_does_not_come_back_with_a_probe_that_has_left(desk):
    key = desk.truck("T7", DRY, 1)
    desk.label("T7", retest=True)
    desk.probe(WET)
    desk.correct(seq=1, lot=key)
    for seq in (2, 1):
        desk.correct(seq=seq, sample="T8")
    assert desk.loads("sample", "scans") == [("T8", [1, 2])]


@pytest.mark.parametrize("is_retested", [False, True])
def test_the_weight_counts_once_if_a_single_result_with_a_retest_is_judged_again(desk, is_retested):
    with_brown_rice(desk, {}, lot=None)
    desk.truck("T7", WET, 1, **LOAD)
    desk.label("T7", retest=True)
    if is_retested:
        desk.probe(DRY)
    desk.correct(seq=1, product="brown")
    desk.probe(DRY)
    expected = [("wheat", LOAD), ("brown", {})] if is_retested else [("brown", LOAD)]
    assert desk.loads("product", "tags") == expected


def test_a_retested_lot_is_still_one_load_as_another_product(desk):
    with_brown_rice(desk, {})
    desk.truck("T7", WET, **LOAD)
    desk.label("T7", retest=True)
    desk.probe(DRY, 3)
    desk.correct(lot="T7", product="brown", sample="T17")
    assert desk.loads("sample", "product", "tags") == [("T17", "brown", LOAD)]


@pytest.mark.parametrize("ruling", ["pass", "fail"])
@pytest.mark.parametrize("probes", [3, None])
def test_a_settlement_follows_a_load_that_is_renamed_scan_by_scan(desk, ruling, probes):
    desk.restart(**PADDY | {"lot": probes and {"scans": probes}})
    desk.truck("T7", DOUBTFUL, probes or 1, **LOAD)
    desk.settle("T7", ruling, lab={"moisture": 14})
    for seq in range(probes or 1):
        key = desk.correct(seq=seq + 1, sample="T17")["data"]["lot"]
    assert desk.loads("sample", "decision") == [("T17", ruling)]
    assert (desk.lots()[key]["settled"]["by"], desk.value(key, "dry_tonnes")) == ("Ada", 20)


@pytest.mark.parametrize("rule", [{"scans": 3}, None])
@pytest.mark.parametrize(("ruling", "expected"), [("pass", "inconclusive"), ("fail", "fail")])
def test_only_a_rejection_follows_a_load_to_another_product(desk, rule, ruling, expected):
    with_brown_rice(desk, {"lot": rule, "grades": RENAMED})
    desk.truck("T7", DOUBTFUL, **LOAD)
    desk.settle("T7", ruling)
    desk.correct(lot="T7", product="brown")
    assert desk.loads("product", "decision", "bin") == [("brown", expected, None)]


@pytest.mark.parametrize("probes", [3, None])
def test_a_load_is_weighed_once_and_by_its_newest_tags_as_a_product_without_lots(desk, probes):
    with_brown_rice(desk, {"lot": None}, lot=probes and {"scans": probes})
    desk.truck("T7", DRY, probes or 1, **LOAD)
    desk.tag("T7", tonnes="18", head_rice="45")
    reply = desk.correct(lot="T7", product="brown")["data"]
    assert all("lot" in result for result in desk.messages() if "corrects" in result)
    assert desk.loads("product", "grade", "bin") == [("brown", "B", 2)]
    for values in (reply["result"]["values"], desk.lots()[reply["lot"]]["values"]):
        assert values["dry_tonnes"]["value"] == pytest.approx(18 * 87 / 86)
    assert "bin" not in reply["result"]


@pytest.mark.parametrize("probes", [3, None])
def test_a_collected_lot_takes_tags_and_corrections_but_gets_no_decision(desk, probes):
    rules = PADDY | {"lot": probes and {"scans": probes}}
    desk.restart(**rules | {"models": None}).truck("T7", DRY, probes or 1, ticket="1")
    desk.restart(**rules)
    key = desk.tag("T7", tonnes="20", head_rice="56")["data"]["lot"]
    desk.correct(lot="T7", sample="T17")
    for ruling in ({"decision": "fail"}, {"grade": "A", "lab": {"head_rice": 56}}):
        with pytest.raises(NirmillError, match="had no model"):
            desk.settle("T17", overrule=True, **ruling)
    assert desk.loads("sample", "decision", "bin", "values", "tags") == [
        ("T17", "collected", None, {}, LOAD)
    ]
    desk.label("T17", retest=True)
    desk.probe(DRY, probes or 1)
    assert (len(desk.lots()), desk.outcome(key)) == (1, ("pass", "A", 1))


def test_a_collected_lot_without_a_usable_scan_cannot_be_given_a_bin(desk):
    desk.restart(**PADDY | {"models": None}).truck("T7", None)
    with pytest.raises(NirmillError, match="had no model"):
        desk.settle("T7", grade="A", overrule=True)


@pytest.mark.parametrize("probes_before", [0, 2])
def test_a_probe_that_waits_for_the_disk_is_stored_before_its_lot_is_corrected(
    desk, monkeypatch, probes_before
):
    def refuse(*_, **__):
        raise StorageError("the disk is full")

    with_brown_rice(desk, {})
    key = desk.label("T7", **LOAD)["lot"]
    for _ in range(probes_before):
        desk.probe(DRY)
    with monkeypatch.context() as patched:
        patched.setattr("nirmill_agent.station.pipeline.commit_scan", refuse)
        with pytest.raises(NirmillError, match="waits in memory"):
            desk.probe(DRY)
    desk.correct(lot=key, product="brown")
    desk.truck("T8", DRY)
    [(product, scans, tags)] = [it for it in desk.loads("product", "scans", "tags") if it[2]]
    assert (product, len(scans), tags["tonnes"]) == ("brown", probes_before + 1, "20")


def test_a_weighbridge_reaches_a_load_by_its_first_key_after_its_product_was_corrected(desk):
    with_brown_rice(desk, {})
    key = desk.truck("T7", DRY, head_rice="56")
    desk.correct(lot=key, product="brown")
    desk.tag(key, tonnes="21")
    assert desk.loads("product", "tags") == [("brown", {"head_rice": "56", "tonnes": "21"})]
