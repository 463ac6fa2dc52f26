"""Lots crossed with the station's other features: where one could spoil another's answer."""

import os
import resource
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest

from nirmill_agent.protocol.signing import create_key
from nirmill_drivers.errors import NirmillError
from nirmill_drivers.formats import join
from tests.support.bench_driver import AXIS_NM, absorbance_of
from tests.support.cli import nirmill, rows
from tests.support.intake import WHEAT, intake, probe, write_probes
from tests.support.models import grain_identifier, grain_protein, grains, write_table
from tests.support.plc import read
from tests.support.station import fill_journal, toy_model
from tests.support.tools import free_port, wait_until

LOT = {"scans": 3, "max_scans": 4}
STREAM = WHEAT | {"lot": {"window_s": 600}}


def lots(station, *keys):
    """Return these fields of every revision, in the order of recording."""
    return [tuple(lot.get(key) for key in keys) for lot in station.messages("lots")]


def correct(station, seq, **right):
    return station.ask("correct", seq=seq, by="shift lead", why="a slip", **right)


def watching(station, wheat, settle_s=0.1):
    (station.folder / "in").mkdir()
    station.configure(
        products={"wheat": wheat},
        instrument={"driver": "folder", "path": "in", "settle_s": settle_s},
        scan={"every_s": 0.05},
    )
    station.start().wait_for(lambda health: health["scanning"])
    return station


def save(station, name, probes, age_s=0, wait=True):
    """Have the instrument's software save a file of (id, protein) rows."""
    seq, draft = station.health()["seq"], station.folder / "draft"
    write_probes(draft, [(sample, protein, "") for sample, protein in probes])
    if age_s:
        os.utime(draft, (time.time() - age_s,) * 2)
    draft.rename(station.folder / "in" / f"{name}.csv")
    if wait:
        station.wait_for(lambda health: health["seq"] == seq + len(probes))


def test_a_late_tag_touches_neither_the_next_truck_nor_the_plc(new_station):
    station = intake(new_station(modbus={"port": (port := free_port())}), [14])
    probe(station, "T7", 3)
    for _ in range(2):
        station.ask("label", sample="T7", tags={"gross": "41"}, once=True)
    assert (station.health()["sample"], read(port, 1, 1)) == (None, [1])
    station.scan(sample="T8")
    station.ask("label", sample="T7", tags={"tonnes": "27.5"})
    station.ask("label", sample="T8", tags={"gross": "39"}, once=True)
    assert [station.scan()["sample"] for _ in range(2)] == ["T8", "T8"]
    assert lots(station, "sample", "revision", "decision", "tags") == [
        ("T7", 1, "pass", {}),
        ("T7", 2, "pass", {"gross": "41"}),
        ("T7", 3, "pass", {"gross": "41", "tonnes": "27.5"}),
        ("T8", 1, "pass", {"gross": "39"}),
    ]

    # One probe under a finished truck's id must not pass on that truck's probes.
    assert station.scan(sample="T7")["lot"]["advice"] == "probe 2 of 3"
    assert read(port, 1, 1) == [0]


def test_a_probe_that_is_judged_again_replaces_itself_in_its_lot(new_station):
    station = new_station()
    (station.folder / "in").mkdir()
    station.configure(
        products={"wheat": WHEAT, "feed": WHEAT},
        instrument={"driver": "folder", "path": "in", "settle_s": 0.1},
        scan={"every_s": 0.05},
    ).start()
    station.ask("label", product="wheat")
    lines = [["sample", "product", *AXIS_NM]]
    lines += [["T7", name, *absorbance_of(14)] for name in ("wheat", "weat", "wheat")]
    (station.folder / "in" / "t7.csv").write_text(
        "".join(",".join(map(str, line)) + "\n" for line in lines)
    )
    station.wait_for(lambda health: health["seq"] == 3)
    new = correct(station, 2, product="wheat")["data"]["result"]
    correct(station, 1, sample="T7")
    assert lots(station, "id", "revision", "scans", "decision") == [
        (new["lot"]["id"], 1, [1, 2, 3], "outlier"),
        (new["lot"]["id"], 2, [1, 3, 4], "pass"),
        (new["lot"]["id"], 3, [1, 3, 4], "pass"),
    ]


def test_old_files_neither_join_nor_close_the_load_at_the_station(new_station):
    station = watching(new_station(modbus={"port": (port := free_port())}), WHEAT)
    save(station, "year", [("T7", 9.0)], age_s=3e7)
    save(station, "month", [("T7", 9.1)], age_s=3e6)
    assert "lot" not in station.health()
    save(station, "first", [("T7", 14)])
    save(station, "week", [("T7", 9.2)], age_s=6e5)
    save(station, "others", [("T7", 14.1), ("T7", 14.2)])
    assert lots(station, "scans", "history") == [
        ([1], True),
        ([2], True),
        ([4], True),
        ([3, 5, 6], None),
    ]
    save(station, "day", [("T1", 9.3)], age_s=9e4)
    assert (read(port, 1, 2), station.health()["lot"]["sample"]) == ([1, 1], "T7")
    correct(station, 3, sample="T6")
    assert read(port, 1, 2) == [0, 0]


def test_a_stream_of_files_is_one_lot_until_its_id_is_changed(new_station):
    station = watching(new_station(), STREAM, settle_s=1)
    save(station, "scan_1", [("", 14), ("", 13)])
    assert station.health()["lot"]["scans"] == 2
    station.ask("label", sample="BIN-4")
    time.sleep(0.1)
    save(station, "scan_2", [("", 14.1)])
    save(station, "scan_3", [("", 14.2)], wait=False)
    time.sleep(0.1)
    station.ask("label", sample="BIN-5")
    time.sleep(0.1)
    save(station, "scan_4", [("", 14.3)], wait=False)
    station.wait_for(lambda health: health["seq"] == 5)
    correct(station, 1, sample="BIN-4")
    closed = [each[1:] for each in lots(station, "closed_by", "sample", "scans") if each[0]]
    assert closed == [(None, [1, 2]), ("BIN-4", [3, 4]), (None, [2]), ("BIN-4", [1, 3, 4])]


@pytest.mark.parametrize("driver", ["simulated", "replay"])
def test_made_up_ids_do_not_end_a_stream(new_station, driver):
    station = new_station(products={"flour": STREAM})
    write_probes(station.folder / "scans.csv", [("", 14, ""), ("", 13, "")])
    if driver == "simulated":
        station.configure(instrument={"driver": driver, "material": "wheat"})
    station.start()
    assert len({station.scan()["lot"]["id"] for _ in range(3)}) == 1


def test_an_unrecognised_probe_is_flagged_in_the_lot_of_the_recognised_ones(new_station):
    products = {name: {"models": [f"{name}.onnx"], "lot": LOT} for name in ("wheat", "barley")}
    station = new_station(products=products, identify="grain.onnx")
    (station.folder / "grain.onnx").write_bytes(grain_identifier())
    for name in products:
        (station.folder / f"{name}.onnx").write_bytes(grain_protein(name))
    seen = ["oats", *["wheat"] * 3, "wheat", "barley", "barley"]
    write_table(station.folder / "scans.csv", join([grains({it: 1}, 7) for it in seen]))
    station.start()
    for sample, count in (("T7", 4), ("T8", 3)):
        station.ask("label", sample=sample)
        assert {station.scan()["sample"] for _ in range(count)} == {sample}
    assert lots(station, "product", "flagged", "decision") == [
        ("wheat", [1], "measured"),
        ("wheat", [6, 7], "outlier"),
    ]


def test_a_lot_that_was_open_when_the_journal_was_salvaged_does_not_pass(new_station):
    station = new_station(modbus={"port": (port := free_port())})
    old = fill_journal(station, 200)
    probe(intake(station, [14]), "T7", 2)
    with (station.stop().data / "journal.db").open("r+b") as file:
        file.seek(40 * 4096)
        file.write(b"\xa5" * 4 * 4096)
    station.start().wait_for(lambda health: health["journal"] != old)
    wait_until(lambda: lots(station), "the lot to close")
    assert lots(station, "scans_journal", "scans", "decision") == [
        (old, [201, 202], "inconclusive")
    ]
    assert (read(port, 1, 1), station.health()["sample"]) == ([0], None)


def test_a_lot_keeps_its_model_through_a_push(new_station, mosquitto, tmp_path, command):
    create_key(key := tmp_path / "rollout.key")
    trusted = {"public_keys": [str(key.with_suffix(".pub"))]}
    station = intake(new_station(mosquitto.url, rollout=trusted), [14])
    probe(station, "T7", 2)
    (new := tmp_path / "new.onnx").write_bytes(toy_model(bias=0.09))
    nirmill("push", new, "--key", key, "--mqtt", mosquitto.url, "--to", "north-mill/intake-1")
    lot = station.scan()["lot"]["average"]
    assert lot["values"]["protein"]["value"] == pytest.approx(14)
    assert lot["reasons"] == []
    assert probe(station, "T8", 3)[-1]["lot"]["average"]["values"]["protein"]["value"] > 14.08
    assert command("trace", station.data, "T7").stdout.count("agrees") == 4, (
        "three scans and their lot"
    )


def test_a_full_disk_at_each_probe_loses_neither_the_lot_nor_its_id(new_station):
    station = new_station(products={"wheat": WHEAT})
    station.on_bench().start().take_references().on_bench(window=14).ask("label", sample="T7")
    process = psutil.Process(station.process.pid)
    for seq in (1, 2, 3):
        # The command is recorded, and then the disk fills while the instrument scans.
        station.on_bench(fault="hang")
        recorded = commands(station)
        with ThreadPoolExecutor() as pool:
            scanning = pool.submit(station.scan)
            wait_until(lambda: commands(station) > recorded)  # noqa: B023
            process.rlimit(resource.RLIMIT_FSIZE, (4, resource.RLIM_INFINITY))
            station.on_bench(window=14)
            with pytest.raises(NirmillError, match="waits in memory"):
                scanning.result()
        time.sleep(0.3)
        process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        station.wait_for(lambda health: health["seq"] == seq)  # noqa: B023
    assert lots(station, "sample", "scans", "decision") == [("T7", [1, 2, 3], "pass")]


def commands(station):
    with closing(sqlite3.connect(station.data / "journal.db")) as database:
        return database.execute("SELECT count(*) FROM commands").fetchone()


def test_scan_prints_the_columns_of_predict(new_station, command):
    station = new_station().start()
    [scanned] = rows(command("scan", station.file))
    files = station.folder / "protein.onnx", station.folder / "scans.csv"
    predicted = rows(command("predict", *files, "--limit", "protein>=11.5"))[0]
    assert {"decision", "protein_unit", "protein_min"} < predicted.keys()
    assert {name: scanned[name] for name in predicted} == predicted
