"""Whatever people and files do, in whatever order, each scan stays in one lot under its id."""

import random
from collections import Counter
from contextlib import suppress
from statistics import mean

import pytest

from nirmill_drivers.errors import NirmillError
from tests.support.intake import WHEAT

OTHERS = {
    "flour": WHEAT | {"lot": {"window_s": 60}},
    "feed": {"models": ["protein.onnx"]},
    "durum": WHEAT | {"lot": {"scans": 1}},
}
TAGS = [{}, {}, {"ticket": "1"}, {"ticket": "2"}, {"supplier": "Acme"}]
RULES = [
    {},
    {"lot": None},
    {"derived": {"worth": {"from": "tonnes", "times": 200}}},
    {"lot": {"window_s": 5}},
    {"models": None},
    {"grades": [{"name": "B", "bin": 7, "limits": {"protein": {"min": 12}}}, {"name": "feed"}]},
]
RULINGS = [{}, {"decision": "fail"}, {"grade": "B"}, {"lab": {"protein": 12.5}}]


def do_something(desk, rng):
    def some(**options):
        return {name: value for name, value in options.items() if rng.random() < 0.4}

    sample, tags = rng.choice("ABC"), rng.choice(TAGS) | some(tonnes=f"{rng.uniform(5, 30):.6f}")
    product = rng.choice(["wheat", "wheat", *OTHERS])
    lot = rng.choice([rng.choice("ABC"), *list(desk.lots())[-4:]])
    seq = max(desk.parts.journal.current.seq - rng.randrange(6), 1)
    right = rng.choice(
        [{"sample": sample}, {"product": product}, some(sample=sample, product=product)]
    )
    protein = rng.choice([14, 14, 14.1, 10.1, 9, None])
    actions = {
        lambda: desk.probe(protein, **some(sample=sample, tags=tags)): 6,
        lambda: desk.take_file(rng.choice([0, 0.02, 4000]), sample=sample, tags=tags): 1,
        lambda: desk.take_file(rng.choice([0, 0.02]), sample="scan", is_named=False): 1,
        lambda: desk.probe(check=True): 1,
        lambda: desk.ask("label", sample=sample, **some(tags=tags, once=True, product=product)): 2,
        lambda: desk.label(lot, retest=True): 2,
        lambda: desk.tag(lot, **tags): 1,
        lambda: desk.settle(lot, overrule=True, **rng.choice(RULINGS)): 2,
        lambda: desk.ask("close"): 1,
        lambda: desk.correct(seq=seq, **right): 2,
        lambda: desk.correct(seq=seq, lot=lot): 1,
        lambda: desk.correct(lot=lot, **right): 1,
        lambda: desk.restart(OTHERS, **rng.choice(RULES)): 1,
    }
    with suppress(NirmillError):
        rng.choices(list(actions), list(actions.values()))[0]()


def check_that_it_follows_from_its_scans(lot, scans):
    """Work the lot's numbers out again, from nothing but its own rules, tags and results."""
    values, settled, rules = lot["values"], lot.get("settled"), lot["rules"]
    usable = [it.message["values"] for it in scans if it.message["seq"] not in lot["flagged"]]
    protein = values.get("protein", {}).get("value")
    if protein is not None and lot["closed_by"] and lot["status"] == "ok":
        assert protein == pytest.approx(mean(it["protein"]["value"] for it in usable))
    if "worth" in values:
        worth = 200 * float(lot["tags"].get("tonnes", 0))
        assert values["worth"]["value"] == (pytest.approx(worth) if worth else None)
    if settled:
        assert lot["decision"] == settled["decision"]
        protein = settled["lab"].get("protein", protein)
    elif lot["decision"] == "pass":
        assert (lot["complete"], lot["layered"], protein >= 10.25) == (True, False, True)
    if lot["decision"] == "pass" and "grades" in rules and lot["closed_by"]:
        best, rest = rules["grades"]
        named = [it for it in (best, rest) if settled and it["name"] == settled["grade"]]
        grade = named[0] if named else best if protein >= best["limits"]["protein"]["min"] else rest
        assert (lot["grade"], lot["bin"]) == (grade["name"], grade.get("bin"))
    assert lot["decision"] == "pass" or not lot.get("bin")


def weights(desk):
    """Those of all loads: the lots, and the single results that have not become one."""
    journal, lots = desk.parts.journal, desk.lots()
    rows = (row for sample in "ABC" for row in journal.newest("results", sample, 100))
    singles = (row.as_lot().message for row in rows if row.is_single)
    loads = [*lots.values(), *(it for it in singles if not journal.lot(it["id"]))]
    return [load["tags"]["tonnes"] for load in loads if "tonnes" in load["tags"]]


@pytest.mark.parametrize("seed", range(10))
def test_a_scan_is_in_one_lot_at_most_which_follows_from_it(new_desk, seed):
    desk, rng = new_desk(others=OTHERS, lot={"scans": 3, "max_scans": 4}), random.Random(seed)
    desk.ask("label", product="wheat")
    for _ in range(100):
        do_something(desk, rng)
        journal, opened = desk.parts.journal, desk.health()["open_lots"]
        lots = [lot for lot in desk.lots().values() if lot["id"] not in opened]
        listed = [seq for lot in lots for seq in lot["scans"]]
        assert len(set(listed)) == len(listed)
        for lot in lots:
            scans = [journal.result_at(journal.current.id, seq) for seq in lot["scans"]]
            assert {(row.holds, row.sample) for row in scans} == {(True, lot["sample"])}
            check_that_it_follows_from_its_scans(lot, scans)
        assert max(Counter(weights(desk)).values(), default=1) == 1, "no two weights are alike"
        decision, bin_, _ = desk.plc()
        assert decision == "pass" or not bin_
    revisions = [(lot["id"], lot["revision"]) for lot in desk.messages("lots")]
    assert len(set(revisions)) == len(revisions) > 10
