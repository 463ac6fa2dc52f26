"""What a real hub shows after a real station's lots were corrected, or where it has none."""

import csv
import io
import re

import pytest

from tests.support.intake import intake, probe
from tests.support.pages import Visitor
from tests.support.tools import wait_until

STATION_PAGE = "/stations/north-mill/intake-1"


@pytest.fixture
def mill(new_hub, mosquitto, database_options):
    with Visitor(new_hub(mosquitto.url, *database_options).start().serving()) as manager:
        yield manager


def table(mill, path):
    return list(csv.DictReader(io.StringIO(mill.get(path).content.decode("utf-8-sig"))))


def sums(mill):
    return [
        (row["supplier"], row["lots"], float(row["tonnes"]))
        for row in table(mill, "/summaries.csv")
    ]


def certify(mill, page):
    action = wait_until(lambda: re.search(r'action="([^"]+/certificate)"', mill.get(page).text))
    return mill.post(action[1]).headers["Location"]


def test_a_lot_that_is_corrected_probe_by_probe_stays_one_load(
    mill, mosquitto, new_station, command
):
    station = intake(new_station(mosquitto.url), [14])
    probe(station, "T7", 3)
    command("tag", station.file, "--sample", "T7", "supplier=Acme", "tonnes=27,5")
    old = certify(mill, "/lots/2")
    for seq in (1, 2, 3):
        command("correct", station.file, "--seq", seq, "--sample", "T17", "--why", "misread")
    wait_until(lambda: [row["scans"] for row in table(mill, "/lots.csv")] == ["1;2;3"])
    for page in ("/", STATION_PAGE):
        wait_until(lambda page=page: re.search("Pass Grade A Bin 1 T17 lot", mill.read(page)))
    assert "1 lot newest first" in mill.read("/lots")
    assert sums(mill) == [("Acme", "1", 27.5)]
    new = certify(mill, re.search(r'href="(/lots/\d+)"', mill.get("/lots").text)[1])
    assert f'href="{new}"' in mill.get(old).text
    assert f'href="{old}"' in mill.get(new).text


def test_the_wall_follows_a_truck_to_a_product_without_lots(mill, mosquitto, new_station, command):
    station = intake(
        new_station(mosquitto.url), [14], others={"feed": {"models": ["protein.onnx"]}}
    )
    station.ask("label", product="wheat")
    station.ask("label", sample="T7", tags={"supplier": "Acme", "tonnes": "27.5"})
    probe(station, "T7", 3)
    command("correct", station.file, "--lot", "T7", "--product", "feed", "--why", "wrong pick")
    wait_until(lambda: "Measured T7 lot · feed" in mill.read(STATION_PAGE))
    wait_until(lambda: sums(mill) == [("Acme", "1", 27.5)])


def test_a_product_without_lots_has_summaries_and_certificates(
    mill, mosquitto, new_station, command
):
    station = intake(new_station(mosquitto.url), [14, 9], lot=None)
    for sample in ("T1", "T2"):
        station.scan(sample=sample, tags={"supplier": "Acme", "tonnes": "10"})
    wait_until(lambda: sums(mill) == [("Acme", "2", 20)])
    page = re.search(r'href="([^"]+/lots/[^"]+)"', mill.get("/results/1").text)[1]
    certificate = certify(mill, page)
    assert re.search("Sample T1 .* Tonnes 10 Pass Grade A", mill.read(certificate))
    assert "no longer holds" not in mill.read(certificate)

    command("tag", station.file, "--sample", "T1", "tonnes=15")
    command("correct", station.file, "--lot", "T2", "--sample", "T3", "--why", "misread")
    wait_until(lambda: sorted(row["sample"] for row in table(mill, "/lots.csv")) == ["T1", "T3"])
    assert sums(mill) == [("Acme", "2", 25)]
    assert "Superseded" in mill.read(certificate)
