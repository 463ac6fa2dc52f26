"""The PLC's registers, read from a real station."""

import math
import os
import random
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
from pymodbus.client import ModbusTcpClient

from nirmill_drivers.errors import NirmillError
from tests.support.cli import refused
from tests.support.intake import intake, probe, write_probes
from tests.support.plc import Connection, mbpoll, read, request
from tests.support.station import TOPIC
from tests.support.tools import free_port, wait_until

NONE, PASS, FAIL, INCONCLUSIVE = range(4)


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def wired(new_station, port):
    def start(proteins, modbus=(), **rules):
        table = {"port": port, "values": ["protein", "gluten"], **dict(modbus)}
        return intake(new_station(modbus=table), proteins, **rules)

    return start


def decision(port):
    return read(port, 1, 1)[0]


def test_a_lots_decision_bin_values_and_id_reach_the_plc(wired, port, command):
    station = wired([14])
    probe(station, "Tür-7", 2)
    assert read(port, 1, 2) + read(port, 7, 2) == [NONE, 0, 2, 3]
    assert all(map(math.isnan, read(port, 100, 6, "3:float")))
    station.scan()
    assert read(port, 1, 2) == read(port, 1, 2, "4") == [PASS, 1]
    assert read(port, 100, 6, "3:float") == pytest.approx([14, 13.75, 14.25, 33, 32.25, 33.75])
    with Connection(port) as plc:
        assert struct.pack(">4H", *plc.registers(10, 4)) == "Tür-7".encode() + b"\0\0"
        beat = plc.registers(0, 1)
        wait_until(lambda: plc.registers(0, 1) > beat, "the heartbeat")
    assert "106-111" in command("status", station.file, "--all").stdout
    assert "106-111" not in command("status", station.file).stdout


def test_the_decision_reads_0_from_the_next_id_a_new_lot_a_correction_and_a_restart(wired, port):
    station, numbers = wired([14]), []
    for index, withdraw in enumerate(
        [
            lambda: station.ask("label", sample="next"),
            lambda: station.ask("correct", seq=6, sample="other", by="me", why="mistyped"),
            lambda: (station.kill(), station.start()),
            lambda: station.scan(sample="next"),
        ]
    ):
        probe(station, f"T{index}", 3)
        assert decision(port) == PASS
        numbers += read(port, 4, 1, "3:int")
        withdraw()
        assert read(port, 1, 2) == [NONE, 0]
    assert len(set(numbers)) == 4


def test_without_lots_the_newest_result_shows_until_it_is_stale(wired, port):
    station = wired([9, float("nan")], modbus={"max_age_s": 4}, lot=None)
    station.scan()
    assert read(port, 1, 2) == [FAIL, 0]
    wait_until(lambda: decision(port) == NONE, "the decision to go stale")
    station.scan()
    assert decision(port) == 5
    assert math.isnan(read(port, 100, 1, "3:float")[0])


def test_a_lot_closed_early_is_inconclusive_and_a_stream_shows_its_average(wired, port):
    flour = {"models": ["protein.onnx"], "lot": {"window_s": 600}}
    station = wired([14, 12, 13], others={"flour": flour})
    station.scan(product="wheat", sample="T1")
    station.ask("close")
    assert decision(port) == INCONCLUSIVE
    station.scan(product="flour", sample="BIN-4")
    station.scan()
    assert read(port, 100, 1, "3:float") == [12.5]


def test_the_decision_is_withdrawn_for_good_when_the_instrument_fails(new_station, port):
    station = new_station(modbus={"port": port}).on_bench().start().take_references()
    station.on_bench(window=14).scan()
    assert decision(port) == PASS
    station.on_bench(fault="unplugged")
    with pytest.raises(NirmillError):
        station.scan()
    assert decision(port) == NONE
    station.on_bench(window=14).wait_for(lambda health: health["scanning"])
    assert decision(port) == NONE


def test_history_and_replays_never_reach_the_plc(mosquitto, new_station, subscriber, port):
    station = new_station(mosquitto.url, modbus={"port": port}, scan={"every_s": 0.05})
    (station.folder / "in").mkdir()
    write_probes(old := station.folder / "in" / "old.csv", [("T1", 14, "Acme")])
    os.utime(old, (1.7e9, 1.7e9))
    station.configure(instrument={"driver": "folder", "path": "in", "settle_s": 0.1}).start()
    subscriber.wait_for(f"{TOPIC}/result")
    station.ask("replay", from_seq=1)
    assert {each["decision"] for each in subscriber.wait_for(f"{TOPIC}/result", 2)} == {"pass"}
    assert decision(port) == NONE


def test_writes_are_refused_unless_switched_on(wired, port):
    station = wired([14])
    assert "Illegal function" in mbpoll(port, "-t", 0, "-r", 0, write=[1]).stderr
    assert "Illegal function" in mbpoll(port, "-t", 4, "-r", 1, write=[1]).stderr
    assert "Illegal data address" in mbpoll(port, "-t", 3, "-r", 112).stderr
    assert station.health()["seq"] == 0


def test_coils_scan_and_acknowledge_once_for_each_rising_edge(wired, port):
    station = wired([14], modbus={"allow_writes": True}, lot=None)
    for _ in range(3):
        assert mbpoll(port, "-t", 0, "-r", 0, write=[1]).returncode == 0
        wait_until(lambda: decision(port) == PASS)
    assert station.health()["seq"] == 1
    mbpoll(port, "-t", 0, "-r", 0, write=[0, 1])
    assert decision(port) == NONE


@pytest.mark.parametrize("function", [6, 16, 23])
def test_holding_registers_scan_and_acknowledge_too(wired, port, function):
    wired([14], modbus={"allow_writes": True}, lot=None)
    with ModbusTcpClient("127.0.0.1", port=port) as plc:

        def write(address):
            if function == 23:
                answer = plc.readwrite_registers(
                    read_address=1, read_count=1, write_address=address, values=[1]
                )
            else:
                answer = (
                    plc.write_register(address, 1)
                    if function == 6
                    else plc.write_registers(address, [1])
                )
            return answer

        assert not write(0).isError()
        wait_until(lambda: decision(port) == PASS)
        assert write(1).registers == {6: [1], 16: [], 23: [NONE]}[function]
        assert decision(port) == NONE
        assert write(2).isError()


def test_reads_between_two_equal_heads_are_of_one_truck(wired, port):
    names = [f"copy{index}" for index in range(6)]
    derived = {name: {"from": "protein", "plus": 0} for name in names}
    station, seen = wired([14, 12, 9], modbus={"values": names}, lot=None, derived=derived), set()
    with Connection(port) as plc, ThreadPoolExecutor() as pool:
        scanning = pool.submit(lambda: [(station.scan(), time.sleep(0.005)) for _ in range(60)])
        while not scanning.done():
            first, words, again = (plc.registers(*span) for span in [(1, 5), (130, 2), (1, 5)])
            if first[0] and first[:2] + first[3:] == again[:2] + again[3:]:
                seen.add((*first[:2], round(struct.unpack(">f", struct.pack(">2H", *words))[0])))
    assert {(PASS, 1, 14), (PASS, 2, 12), (FAIL, 0, 9)} >= seen != set()


def test_only_listed_clients_are_answered(wired, port):
    wired([14], modbus={"clients": ["127.0.0.2"]})
    assert mbpoll(port, "-t", 3, "-r", 0).returncode != 0
    with socket.create_connection(("127.0.0.1", port), 30, ("127.0.0.2", 0)) as listed:
        listed.sendall(request(0, 1))
        assert listed.recv(99)[7] == 4


def test_stuck_and_malformed_clients_hold_up_neither_scans_nor_the_plc(wired, port):
    station, rng = wired([14], lot=None), random.Random(0)
    with ExitStack() as stack:
        plc = stack.enter_context(Connection(port))
        plc.registers(0, 1)
        for index in range(60):
            client = stack.enter_context(Connection(port))
            body = rng.randbytes(rng.randrange(12))
            framed = struct.pack(
                ">3H2B", 1, 0, len(body) + 2, 1, rng.choice([1, 3, 4, 15, 43, 200])
            )
            with suppress(OSError):
                client.sendall(
                    [b"", request(0, 9)[:8], rng.randbytes(300), framed + body][index % 4]
                )
        deaf = stack.enter_context(Connection(port))
        deaf.setblocking(False)
        deaf.send(request(0, 110) * 50_000)
        station.scan()
        assert plc.registers(1, 1) == (PASS,)
    assert "Traceback" not in station.log.read_text()


def test_one_read_never_mixes_two_decisions(wired, port):
    station, seen = wired([14, 12, 9], lot=None), set()
    with Connection(port) as plc, ThreadPoolExecutor() as pool:
        scanning = pool.submit(lambda: [station.scan() for _ in range(60)])
        while not scanning.done() or not seen:
            words = plc.registers(0, 102)
            protein = struct.unpack(">f", struct.pack(">2H", *words[100:]))[0]
            seen.add((*words[1:3], round(protein) if words[1] else None))
    assert len(seen) > 1
    assert seen <= {(NONE, 0, None), (PASS, 1, 14), (PASS, 2, 12), (FAIL, 0, 9)}


def test_a_taken_port_is_an_alarm_and_does_not_stop_the_scans(wired, port):
    with socket.create_server(("127.0.0.1", port)):
        station = wired([14])
        assert station.scan()["status"] == "ok"
        assert str(port) in station.alarms()["modbus"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"values": ["ash"]}, "modbus.values: no product gives ash"),
        ({"host": "0.0.0.0"}, "needs clients"),
        ({"host": "0.0.0.0", "allow_writes": True}, "needs clients"),
        ({"clients": ["the plc"]}, "such as 192.168.1.20"),
    ],
)
def test_an_unsafe_or_senseless_table_is_refused(new_station, table, message):
    assert message in refused("run", new_station(modbus=table).file)
