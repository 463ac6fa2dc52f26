"""Summaries and certificates of a real station's retested, settled and collected lots."""

import csv
import io
import re
import time
from types import SimpleNamespace

import pytest
from python_calamine import CalamineWorkbook

from tests.support.hub import Hub
from tests.support.mosquitto import Mosquitto
from tests.support.pages import Visitor, text_of
from tests.support.station import Station, toy_model, write_recording
from tests.support.tools import wait_until

STATION = "/stations/north-mill/intake-1"
GRADED = {
    "models": ["protein.onnx", "moisture.onnx"],
    "limits": {"protein": {"min": 11.5}},
    "derived": {
        "protein_12": {"from": "protein", "moisture": "moisture", "basis": 12},
        "dry_tonnes": {"from": "tonnes", "moisture": "moisture", "shrink_to": 14},
    },
    "grades": [
        {"name": "A", "bin": 4, "limits": {"protein": {"min": 12.5}}},
        {"name": "B", "bin": 5},
    ],
}
PRODUCTS = {
    "wheat": GRADED | {"lot": {"scans": 1}},
    "rye": GRADED,
    "oats": {"lot": {"scans": 1}},
    "spelt": GRADED | {"lot": {"scans": 1}},
    "emmer": GRADED | {"lot": {"scans": 1}},
}
with_and_without_lots = pytest.mark.parametrize("product", ["wheat", "rye"])


@pytest.fixture(scope="module")
def mill(tmp_path_factory):
    """Wheat and rye each have 10 t retested at 13% protein, 30 t that the lab found to have 12%,
    and a ring-test sample. The scans give 2% more moisture than protein, and the lab 16%.
    """
    folder = tmp_path_factory.mktemp("mill")
    with (
        Mosquitto(tmp_path_factory.mktemp("broker")) as broker,
        Hub(folder / "hub", broker.url).launch() as hub,
        Station(folder / "station", broker.url, products=PRODUCTS) as station,
        Visitor(hub) as manager,
    ):
        (station.folder / "moisture.onnx").write_bytes(toy_model("moisture", bias=2))
        write_recording(station.folder / "scans.csv", [11.6, 13, 11.6, 14] * 2 + [13, 11.6, 13])
        station.start()
        for product in ("wheat", "rye"):
            retested, settled = f"{product}-1", f"{product}-2"
            station.scan(sample=retested, product=product, tags={"tonnes": "10"})
            station.ask("label", sample=retested, retest=True)
            station.scan()
            station.scan(sample=settled, tags={"tonnes": "30"})
            lab = {"protein": 12.0, "moisture": 16.0}
            station.ask("settle", sample=settled, decision="pass", lab=lab, by="Ada", why="lab")
            station.scan(sample="RING1")
        station.scan(sample="oats-1", product="oats", tags={"tonnes": "5"})

        def catch_up():
            counts = [len(station.messages(table)) for table in ("results", "lots")]
            wait_until(lambda: [hub.count("results"), hub.count("lots")] == counts, "the hub")

        hub.serving().wait_for_log("collecting from")
        catch_up()
        yield SimpleNamespace(station=station, manager=manager, catch_up=catch_up)


def summary(mill, query):
    text = mill.manager.get(f"/summaries.csv?{query}").content.decode("utf-8-sig")
    return list(csv.DictReader(text.splitlines()))


@with_and_without_lots
def test_a_retested_and_a_settled_lot_count_once_and_a_ring_test_sample_not_at_all(mill, product):
    [row] = summary(mill, f"product={product}")
    counts = [row[name] for name in ("lots", "pass", "grade A", "grade B", "weighted")]
    assert counts == ["2", "2", "1", "1", "true"]
    assert (float(row["tonnes"]), float(row["protein %"])) == (40, (10 * 13 + 30 * 12) / 40)
    bins = [it for it in summary(mill, "by=bin") if it["product"] == product]
    assert [(it["lots"], float(it["tonnes"])) for it in bins] == [("1", 10), ("1", 30)]


@with_and_without_lots
def test_what_is_derived_in_a_settled_lot_is_summed_up_from_the_labs_values(mill, product):
    [row] = summary(mill, f"product={product}")
    protein_12 = (10 * 13 * 88 / 85 + 30 * 12 * 88 / 84) / 40
    assert float(row["protein_12 % 12% moisture"]) == pytest.approx(protein_12, abs=1e-4)
    dry_tonnes = 10 * 85 / 86 + 30 * 84 / 86
    assert float(row["passed dry_tonnes t 14% moisture"]) == pytest.approx(dry_tonnes, abs=1e-3)


@with_and_without_lots
def test_a_retested_loads_certificate_says_what_the_retest_replaced(mill, product):
    mill.manager.submit("/sites/north-mill", shifts="06:00", language="en")
    lot = mill.manager.get(f"/api/v1{STATION}/lot?sample={product}-1").json()
    sheet = mill.manager.submit(f"{STATION}/lots/{lot['id']}/certificate")
    assert sheet.count("a retest replaced the earlier result, inconclusive") == 1


def test_a_collected_lot_has_its_tonnes_and_no_pass_bin_or_certificate(mill):
    assert "All 1 5.0 1 collected" in mill.manager.read("/summaries?product=oats")
    file = io.BytesIO(mill.manager.get("/summaries.xlsx").content)
    sheet = CalamineWorkbook.from_filelike(file).get_sheet_by_index(0, load_merged_cells=False)
    header, *rows = sheet.to_python()
    [row] = [dict(zip(header, cells, strict=True)) for cells in rows if cells[1] == "oats"]
    names = ("tonnes", "collected", "pass", "protein %", "passed tonnes t")
    assert [row[name] for name in names] == [5, 1, 0, "", ""]

    [lot] = mill.manager.get("/api/v1/lots?decision=collected").json()["items"]
    assert (lot["sample"], lot["values"], lot.get("bin")) == ("oats-1", {}, None)
    assert mill.manager.get(f"/api/v1{STATION}/lot?sample=oats-1").json() == lot
    assert "nothing to certify" in mill.manager.submit(f"{STATION}/lots/{lot['id']}/certificate")


def test_a_thai_certificate_stays_as_issued_and_its_successor_is_all_thai(mill):
    station, manager = mill.station, mill.manager
    signed = {"by": "สมชาย", "why": "เหตุผล"}

    def issue():
        mill.catch_up()
        return manager.post(f"{STATION}/lots/{key}/certificate").headers["Location"]

    def sheet(address):
        page = manager.get(address).text
        return page[page.index('<div class="issued"') : page.index("</article>")]

    manager.submit("/sites/north-mill", mill="โรงสี", shifts="06:00", language="th")
    key = station.scan(sample="7001", product="spelt", tags={"tonnes": "20"})["lot"]["id"]
    station.ask("settle", sample=key, decision="pass", lab={"protein": 11.9}, **signed)
    as_issued = sheet(first := issue())
    station.ask("label", sample=key, retest=True)
    station.scan()
    station.ask("correct", lot=key, sample="7017", product="emmer", **signed)
    station.ask("tag", sample="7017", tags={"tonnes": "21"})
    second = issue()

    assert sheet(first) == as_issued
    assert "Superseded by certificate" in manager.read(first)
    text = text_of(SimpleNamespace(text=sheet(second)))
    for fact in ("ตัวอย่าง 7017 สินค้า emmer", "ผ่าน เกรด A ไซโล 4", "โปรตีน 13.00 %", "21 t"):
        assert fact in text
    assert "การตรวจซ้ำแทนที่ผลเดิม" in text, "the retest from before the product's correction"
    # What is left in Latin letters are names, ids and abbreviations.
    words = set(re.findall(r"\b[A-Za-z]{3,}\b", re.sub(r"\b[0-9A-Fa-f]{4,}\b", "", text)))
    own = {"north", "mill", "intake", "replay", "spelt", "emmer", "Protein", "NIR"}
    assert words - own - {time.strftime("%Z"), "UTC"} == set()
