"""Random days at an intake, against a plain model of which truck is at the pit."""

import random
from dataclasses import dataclass, field
from statistics import mean

import pytest

from nirmill_agent.station.journal.store import StorageError, Store
from nirmill_drivers.errors import NirmillError

PLATES = ("AB-1", "AB-2", "AB-3")
PROBES = 3


@dataclass(eq=False)
class Truck:
    plate: str
    tags: dict
    protein: float
    key: str = ""
    probes: dict = field(default_factory=dict)
    #: What grade A needed when it was first probed.
    contract: float | None = None
    first_request: dict = field(default_factory=dict)
    is_rejected: bool = False

    @property
    def grade(self):
        return "A" if mean(self.probes.values()) >= self.contract else "B"

    @property
    def outcome(self):
        if self.is_rejected:
            return None, "fail"
        return self.grade, "pass" if self.has_passed else "inconclusive"

    @property
    def has_passed(self):
        return len(self.probes) >= PROBES


class Day:
    """Each public method is something that happens, to the station and to the model alike."""

    def __init__(self, desk, rng, monkeypatch):
        self.desk, self.rng, self.monkeypatch = desk, rng, monkeypatch
        self.trucks, self.at_pit, self.at_gate = [], None, None
        self.contract, self.tickets, self.is_retest = 13, 0, False

    def arrive(self):
        self.tickets += 1
        tags = {"ticket": str(self.tickets), "tonnes": "41"}
        truck = Truck(self.rng.choice(PLATES), tags, self.rng.uniform(12.9, 13.1))
        truck.first_request = {"sample": truck.plate, "once": True, **tags}
        truck.key = self.desk.label(**truck.first_request)["lot"]
        self._take_pit(truck)
        self.trucks.append(truck)

    def probe(self):
        protein = self.at_pit.protein if self.at_pit else 13
        result, truck, self.at_gate = self.desk.probe(protein), self.at_pit, None
        assert result["sample"] == (truck and truck.plate)
        if truck:
            if self.is_retest or not truck.probes:
                truck.probes, truck.contract, self.is_retest = {}, self.contract, False
                truck.is_rejected = False
            truck.probes[result["seq"]] = protein
            if truck.has_passed:
                self.at_pit, self.at_gate = None, truck

    def probe_on_a_full_disk(self):
        def refuse(store, **state):
            if "pit" in state:
                raise StorageError("the disk is full")
            return transaction(store, **state)

        transaction = Store.transaction
        if self.at_pit:
            with self.monkeypatch.context() as patched:
                patched.setattr(Store, "transaction", refuse)
                with pytest.raises(NirmillError, match="waits in memory"):
                    self.desk.probe(99)
            self.desk.parts.pipeline._uncommitted = None

    def repeat_request(self):
        truck = self._probed()
        if truck and truck.plate == truck.first_request["sample"]:
            assert self.desk.label(**truck.first_request)["lot"] == truck.key

    def weigh_out(self):
        if truck := self._probed():
            truck.tags = truck.tags | {"tonnes": f"{self.rng.uniform(20, 30):.3f}"}
            send = self.rng.choice([self.desk.tag, self.desk.label])
            send(truck.plate, **truck.tags)

    def correct_plate(self):
        if truck := self._probed():
            truck.plate = self.rng.choice(PLATES)
            self.desk.correct(lot=truck.key, sample=truck.plate)
            self.at_gate = None if self.at_gate is truck else self.at_gate

    def move_probe(self):
        giver, taker = self._probed(), self._probed()
        if giver and giver is not taker and self.at_pit not in (giver, taker) and giver.has_passed:
            seq = self.rng.choice(list(giver.probes))
            taker.probes[seq] = giver.probes.pop(seq)
            self.desk.correct(seq=seq, lot=taker.key)
            self.at_gate = None if self.at_gate in (giver, taker) else self.at_gate

    def retest(self):
        if (truck := self._probed()) and truck is not self.at_pit:
            self.desk.label(truck.key, retest=True)
            self._take_pit(truck, is_retest=True)

    def reject(self):
        if truck := self._probed():
            self.desk.settle(truck.key, "fail", overrule=True)
            truck.is_rejected = True
            self.at_gate = None if self.at_gate is truck else self.at_gate
            self.at_pit = None if self.at_pit is truck else self.at_pit

    def close(self):
        if self.at_pit and self.at_pit.probes and not self.is_retest:
            self.desk.ask("close")
            self.at_pit = None

    def restart(self):
        self.contract, self.at_gate = self.rng.choice([12.95, 13, 13.05]), None
        best = {"name": "A", "bin": 1, "limits": {"protein": {"min": self.contract}}}
        self.desk.restart(grades=[best, {"name": "B", "bin": 2}])

    def _take_pit(self, truck, is_retest=False):
        self.at_pit, self.at_gate, self.is_retest = truck, None, is_retest

    def _probed(self):
        return self.rng.choice([it for it in self.trucks[-6:] if it.probes] or [None])

    def _compare(self):
        decision, bin_, _ = self.desk.plc()
        assert (decision == "pass") == bool(self.at_gate)
        assert bin_ == (" AB".index(self.at_gate.grade) if self.at_gate else 0)
        assert self.desk.health()["sample"] == (self.at_pit and self.at_pit.plate)
        lots = self.desk.lots()
        assert lots.keys() <= {truck.key for truck in self.trucks if truck.probes}
        for truck in self.trucks:
            if truck.probes and (truck is not self.at_pit or self.is_retest):
                lot = lots[truck.key]
                found = lot["sample"], lot["tags"], lot["scans"], lot["grade"], lot["decision"]
                assert found == (truck.plate, truck.tags, sorted(truck.probes), *truck.outcome)


HAPPENINGS = (
    [name for name in vars(Day) if not name.startswith("_")] + ["probe"] * 12 + ["arrive"] * 2
)


@pytest.mark.parametrize("seed", range(12))
def test_each_truck_keeps_its_own_probes_tags_and_rules(desk, monkeypatch, seed):
    day = Day(desk, rng := random.Random(seed), monkeypatch)
    passed = set()
    for happening in rng.choices(HAPPENINGS, k=120):
        print(happening)
        getattr(day, happening)()
        day._compare()
        passed |= {truck for truck in day.trucks if truck.has_passed}
    assert len(passed) > 2
