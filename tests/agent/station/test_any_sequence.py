"""Whatever people and files do, in whatever order, each scan stays in one lot under its id."""

import random
from contextlib import suppress

import pytest

from nirmill_drivers.errors import NirmillError
from tests.support.intake import WHEAT

OTHERS = {
    "flour": WHEAT | {"lot": {"window_s": 60}},
    "feed": {"models": ["protein.onnx"]},
    "durum": WHEAT | {"lot": {"scans": 1}},
}
TAGS = [{}, {}, {"ticket": "1"}, {"ticket": "2"}, {"tonnes": "5"}, {"supplier": "Acme"}]
RULES = [{}, {"lot": None}, {"derived": None}, {"lot": {"window_s": 5}}]


def do_something(desk, rng):
    def some(**options):
        return {name: value for name, value in options.items() if rng.random() < 0.4}

    sample, tags = rng.choice("ABC"), rng.choice(TAGS)
    product = rng.choice(["wheat", "wheat", *OTHERS])
    lot = rng.choice([rng.choice("ABC"), *list(desk.lots())[-4:]])
    seq = max(desk.parts.journal.current.seq - rng.randrange(6), 1)
    right = rng.choice(
        [{"sample": sample}, {"product": product}, some(sample=sample, product=product)]
    )
    actions = {
        lambda: desk.probe(rng.choice([14, 14, 9, None]), **some(sample=sample, tags=tags)): 5,
        lambda: desk.take_file(rng.choice([0, 0.02, 4000]), sample=sample, tags=tags): 1,
        lambda: desk.take_file(rng.choice([0, 0.02]), sample="scan", is_named=False): 1,
        lambda: desk.probe(check=True): 1,
        lambda: desk.ask("label", sample=sample, **some(tags=tags, once=True, product=product)): 2,
        lambda: desk.label(lot, retest=True): 1,
        lambda: desk.tag(lot, **tags): 1,
        lambda: desk.ask("close"): 1,
        lambda: desk.correct(seq=seq, **right): 2,
        lambda: desk.correct(seq=seq, lot=lot): 1,
        lambda: desk.correct(lot=lot, **right): 1,
        lambda: desk.restart(OTHERS, **rng.choice(RULES)): 1,
    }
    with suppress(NirmillError):
        rng.choices(list(actions), list(actions.values()))[0]()


@pytest.mark.parametrize("seed", range(10))
def test_a_scan_is_in_one_lot_at_most_and_bears_its_id(new_desk, seed):
    desk, rng = new_desk(others=OTHERS, lot={"scans": 3, "max_scans": 4}), random.Random(seed)
    desk.ask("label", product="wheat")
    for _ in range(100):
        do_something(desk, rng)
        journal, opened = desk.parts.journal, desk.health()["open_lots"]
        lots = [lot for lot in desk.lots().values() if lot["id"] not in opened]
        listed = [(seq, lot["sample"]) for lot in lots for seq in lot["scans"]]
        assert len(dict(listed)) == len(listed)
        for seq, sample in listed:
            row = journal.result_at(journal.current.id, seq)
            assert (row.holds, row.sample) == (True, sample)
        assert all(lot["decision"] == "pass" for lot in lots if lot.get("bin"))
    revisions = [(lot["id"], lot["revision"]) for lot in desk.messages("lots")]
    assert len(set(revisions)) == len(revisions) > 10
