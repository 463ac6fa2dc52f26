"""The order of the cards on a wall display."""

from types import SimpleNamespace

from nirmill_agent.hub.store.database import Location
from nirmill_agent.hub.store.upkeep.opening import open_store
from nirmill_agent.hub.web.pages.stations.fleet import fleet
from nirmill_agent.protocol.wire import timestamp
from tests.support.hub import health, result
from tests.support.hub_records import deliver


def test_a_recovered_card_holds_still_until_another_fails(tmp_path):
    services = SimpleNamespace(setup=SimpleNamespace(stale_after_s=1800))
    visit = SimpleNamespace(params={}, memory={}, services=services)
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
