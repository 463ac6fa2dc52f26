"""The cards on a wall display: their order, and what they lead with."""

from types import SimpleNamespace

import pytest

from nirmill_agent.hub.store.database import Location
from nirmill_agent.hub.store.upkeep.opening import open_store
from nirmill_agent.hub.web.pages.stations.fleet import fleet
from nirmill_agent.protocol.wire import timestamp
from nirmill_agent.records.rows import single_key
from tests.support.hub import health, result
from tests.support.hub_records import deliver, lot


@pytest.fixture
def visit():
    services = SimpleNamespace(setup=SimpleNamespace(stale_after_s=1800))
    return SimpleNamespace(params={}, memory={}, services=services)


def test_a_recovered_card_holds_still_until_another_fails(tmp_path, visit):
    with open_store(Location(tmp_path)) as store:

        def order_after(seq, **decisions):
            for name, decision in decisions.items():
                scan = result(seq, station=name, decision=decision, time=timestamp())
                deliver(store, scan, health(seq, station=name))
            with store.reading() as view:
                return "".join(card.station.name for card in fleet(visit, view)["cards"])

        assert order_after(1, a="pass", b="pass", c="inconclusive") == "cab"
        assert order_after(2, c="pass") == "cab"
        assert order_after(3, b="fail") == "bca"


def test_a_card_leads_with_its_own_single_result_as_it_was_last_decided(tmp_path, visit):
    scans = [result(1, station=name, sample=f"T-{name}", decision="inconclusive") for name in "ab"]
    decided = lot(sample="T-b", station="b", id=single_key(scans[1]), revision=2, decision="fail")
    with open_store(Location(tmp_path)) as store:
        deliver(store, *scans, decided, health(1, station="a"), health(1, station="b"))
        with store.reading() as view:
            leads = [card.station.lead for card in fleet(visit, view)["cards"]]

    assert {it.sample: it.findings["decision"] for it in leads} == {
        "T-a": "inconclusive",
        "T-b": "fail",
    }
