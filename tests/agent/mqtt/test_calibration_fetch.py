import pytest

from nirmill_agent.model.runtime import model_id
from nirmill_agent.mqtt import BrokerSettings
from nirmill_agent.mqtt.command_client import Address
from nirmill_agent.mqtt.fleet import Fleet, fetch_model
from nirmill_drivers.errors import NirmillError
from tests.support.mosquitto import Mosquitto
from tests.support.station import Station, toy_model

ADDRESS = Address("north-mill", "intake-1")


@pytest.mark.parametrize("limit", ["", "message_size_limit 60000", "max_packet_size 60000"])
def test_a_station_sends_its_model_also_through_a_strict_broker(tmp_path, monkeypatch, limit):
    monkeypatch.setattr("nirmill_agent.mqtt.fleet._PIECE_S", 3 if limit else 60)
    content = toy_model(size_mb=0.5)
    with Mosquitto(tmp_path, limit) as broker, Station(tmp_path / "station", broker.url) as station:
        (station.folder / "protein.onnx").write_bytes(content)
        station.configure(remote_commands=True).start()
        with Fleet(BrokerSettings(broker.url), [ADDRESS]) as fleet:
            fleet.health(ADDRESS, 60)
            assert fetch_model(fleet, ADDRESS, model_id(content)) == content
            with pytest.raises(NirmillError, match="runs no model 00000000"):
                fetch_model(fleet, ADDRESS, "00000000")
        assert station.alarms() == {}


def test_by_default_a_station_keeps_its_model_to_itself(mosquitto, new_station):
    new_station(mosquitto.url).start()
    with Fleet(BrokerSettings(mosquitto.url), [ADDRESS]) as fleet:
        fleet.health(ADDRESS, 60)
        with pytest.raises(NirmillError, match="only with remote_commands or a rollout key"):
            fetch_model(fleet, ADDRESS, model_id(toy_model()))
