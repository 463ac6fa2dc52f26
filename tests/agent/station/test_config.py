import pytest

from nirmill_agent.station.analysis.catalog import Catalog
from nirmill_agent.station.config.settings import load_config
from nirmill_drivers.errors import InputError
from tests.support.cli import refused
from tests.support.deployment import CHECKOUT
from tests.support.station import Station, toy_model


def wheat(**table):
    return {"products": {"wheat": {"models": ["protein.onnx"], **table}}}


def check_everything(path):
    config = load_config(path)
    config.create_driver(Catalog(config).driver_context())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"colour": "red"}, "colour is not a known key"),
        ({"site": "north/#"}, "site becomes part of MQTT topics"),
        ({"station": "intake\n"}, "station becomes part of MQTT topics"),
        ({"products": {}}, "products is empty"),
        ({"scan": {"every": 1}}, "scan.every is not a known key; did you mean 'every_s'"),
        ({"scan": {"every_s": -1}}, "scan.every_s must be at least 0"),
        ({"scan": {"trigger": "presence"}}, "scan.trigger cannot be 'presence'"),
        ({"scan": {"repeats": 2}}, "scan.repeats must be 1"),
        ({"instrument": {}}, "instrument.driver is missing"),
        ({"instrument": {"driver": "nirsan"}}, "instrument.driver: there is no driver"),
        ({"instrument": {"driver": "replay", "path": "scans.csv", "x": 1}}, "instrument.x"),
        ({"storage": {"consumers": []}}, "consumers is empty"),
        ({"mqtt": {"host": "x"}}, "mqtt.host"),
        (wheat(models=["protein.onnx", "twin.onnx"]), "both give protein"),
        (wheat(limits={"protien": {"min": 1}}), "products.wheat.limits.protien"),
        (wheat(limits={"protein": {"min": 2, "max": 1}}), "products.wheat.limits.protein"),
    ],
)
def test_a_fault_names_file_and_key(tmp_path, change, message):
    station = Station(tmp_path, **change)
    (tmp_path / "twin.onnx").write_bytes(toy_model(bias=1))
    with pytest.raises(InputError) as raised:
        check_everything(station.file)
    assert str(raised.value).startswith(str(station.file))
    assert message in str(raised.value)


@pytest.mark.parametrize("mqtt", ["mqtt://me:hunter2@host", {"url": "mqtt://me:hunter2@host"}])
def test_a_misplaced_password_is_not_quoted(tmp_path, mqtt):
    with pytest.raises(InputError) as raised:
        load_config(Station(tmp_path, mqtt=mqtt).file)
    assert "hunter2" not in str(raised.value)


def test_a_file_saved_by_notepad_is_read_and_its_paths_start_beside_it(tmp_path):
    file = Station(tmp_path).file
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    assert load_config(file).data_dir == tmp_path / "data"


def test_the_shipped_example_is_valid():
    config = load_config(CHECKOUT / "deploy" / "station.toml")
    assert not config.create_driver().recorded


def test_a_refused_start_leaves_nothing_behind(tmp_path):
    station = Station(tmp_path, **wheat(models=["absent.onnx"]))
    assert "absent.onnx" in refused("run", station.file)
    assert "UTF-8" in refused("run", tmp_path / "protein.onnx")
    assert not station.data.exists()
