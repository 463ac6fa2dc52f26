"""Certificates and summaries, from lots that reach a real hub."""

import csv
import io
import itertools
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from python_calamine import CalamineWorkbook

from nirmill_agent.hub.store.certificates import Certificate
from tests.support.cli import rows
from tests.support.hub import health, measurement, result
from tests.support.pages import Visitor, lot, served_hub, text_of
from tests.support.tools import wait_until

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def mill(request, tmp_path_factory):
    """A manager at the hub, whose ``send_lot`` delivers a lot and returns its address."""
    with served_hub(request, tmp_path_factory) as (hub, send), Visitor(hub) as manager:
        numbers = itertools.count(1)

        def send_lot(**changes):
            number = next(numbers)
            send(lot(number, **changes))
            wait_until(lambda: manager.get(f"/lots/{number}").is_success)
            return f"/lots/{number}"

        send(health(3))
        for seq in (1, 2, 3):
            send(result(seq, values={"protein": measurement(13 + seq / 5)}))
        manager.send_lot, manager.source = send_lot, hub.source
        yield manager


def issue(mill, address):
    return mill.post(f"{address}/certificate").headers["Location"]


def test_a_certificate_says_it_all_and_is_kept_as_issued(mill):
    address = mill.send_lot()
    head = {"mill": "Molino <Nord>", "address": "Via Po 1", "shifts": "06:00 18:00"}
    assert "Saved" in mill.submit("/sites/north-mill", files={"logo": ("logo.png", PNG)}, **head)
    page = mill.get(certificate := issue(mill, address))
    for fact in (
        "Molino <Nord> Via Po 1",
        "Supplier Acme Ticket W-1041 Tonnes 27.5",
        "Pass Grade A bin 4",
        "Protein 13.40 % 12% moisture 13.15 to 13.65 at least 11.5 % Pass",
        "13.20 in the mean",
        "Near-infrared (NIR)",
        "nirscan no. 5510004",
        "Model 9b1d22c4 Protein; last checked against the laboratory: 2026-09-14",
    ):
        assert fact in text_of(page)
    mill.submit("/sites/north-mill", **head | {"mill": "Renamed", "no_logo": "on"})
    assert mill.get(certificate).text == page.text
    assert mill.get(re.search(r'src="(/logos/[^"]+)"', page.text)[1]).content == PNG


def test_numbers_have_no_gaps_and_a_revision_gets_one(mill):
    addresses = [mill.send_lot() for _ in range(3)]
    with ThreadPoolExecutor(6) as pool:
        issued = set(pool.map(lambda address: issue(mill, address), addresses * 2))
    first, *others = sorted(int(each.rpartition("/")[2]) for each in issued)
    assert others == [first + 1, first + 2]


def test_a_revised_lot_supersedes_its_certificate(mill):
    first = mill.send_lot(id="mixed-up")
    old = issue(mill, first)
    second = mill.send_lot(
        id="mixed-up", revision=2, revised="a probe was another load's (Ada: mix-up)"
    )
    assert "Superseded: the lot was revised" in mill.read(old)
    assert "only its newest revision" in mill.submit(f"{first}/certificate")
    new = mill.read(issue(mill, second))
    assert re.search(
        r"another load's \(Ada: mix-up\). This certificate supersedes north-mill-0", new
    )
    assert "Superseded" not in new
    assert "Superseded by certificate north-mill-0" in mill.read(old)


def test_an_outlier_never_reads_as_a_pass_and_simulated_data_are_marked(mill):
    address = mill.send_lot(status="outlier", decision="outlier", simulated=True)
    sheet = mill.read(issue(mill, address))
    assert all(words in sheet for words in ("No valid result", "withheld", "Simulated data"))
    assert not re.search(r"(?i)\bpass|Grade A|\b13\.[1-6]", sheet)


@pytest.mark.parametrize(
    ("changes", "why"), [({"closed_by": None}, "running"), ({"scans": []}, "void")]
)
def test_a_lot_that_is_not_finished_gets_none(mill, changes, why):
    assert re.search(f"Not done[^:;]*{why}", mill.submit(f"{mill.send_lot(**changes)}/certificate"))


@pytest.mark.parametrize(
    ("logo", "why"),
    [(b"<svg/>", "PNG or JPEG"), (PNG * 50_000, "at most 1 MiB")],
    ids=["svg", "large"],
)
def test_a_wrong_logo_is_refused(mill, logo, why):
    mill.send_lot()
    said = mill.submit("/sites/north-mill", files={"logo": ("logo.png", logo)}, shifts="06:00")
    assert re.search(f"Not done[^:]*{why}", said)


def test_a_lot_that_is_revised_days_later_is_on_one_day_everywhere(mill, command):
    first = {"id": "late", "product": "oats", "opened": "2026-03-04T12:00:00.000Z"}
    mill.send_lot(**first, time="2026-03-04T12:01:00.000Z")
    mill.send_lot(**first, time="2026-03-09T12:00:00.000Z", revision=2, revised="why")
    for since, until, is_there in (
        ("2026-03-03", "2026-03-05", True),
        ("2026-03-08", "2026-03-10", False),
    ):
        query = f"since={since}&until={until}"
        found = [
            "1 lot" in mill.read(f"/lots?{query}"),
            "1 pass" in mill.read(f"/summaries?{query}"),
            bool(mill.get(f"/api/v1/lots?{query}").json()["items"]),
            bool(
                rows(command("export", mill.source, "--lots", "--since", since, "--until", until))
            ),
        ]
        assert found == [is_there] * 4


def test_summaries_count_each_lot_once_in_the_day_of_its_first_scan(mill):
    mill.send_lot()
    mill.submit("/sites/north-mill", shifts="06:00 18:00")
    day = {
        "product": "rye",
        "opened": "2026-05-04T12:00:00.000Z",
        "time": "2026-05-04T12:01:00.000Z",
    }
    mill.send_lot(**day, protein=12, tags={"supplier": "=Acme", "tonnes": "10"})
    mill.send_lot(**day, protein=20, id="revised", tags={"supplier": "=Acme", "tonnes": "30"})
    later = day | {"time": "2026-06-01T12:00:00.000Z", "revision": 2, "revised": "why"}
    mill.send_lot(**later, protein=14, id="revised", tags={"supplier": "=acme", "tonnes": "30"})
    query = "since=2026-05-03&until=2026-05-05"
    assert "All 2 40.0 13.50 2 pass 2 × A" in mill.read(f"/summaries?{query}")
    assert re.search(
        r"2026-05-0\d (06:00 to 18:00|18:00 to 06:00) 2 40.0",
        mill.read(f"/summaries?by=shift&{query}"),
    )
    [row] = csv.DictReader(
        mill.get(f"/summaries.csv?{query}").content.decode("utf-8-sig").splitlines()
    )
    assert (row["supplier"].lower(), row["protein % 12% moisture"]) == ("'=acme", "13.5")
    assert "2 lots" in mill.read("/lots?product=rye")


def test_a_summary_of_passed_lots_leaves_out_one_that_was_revised_to_fail(mill):
    mill.send_lot(product="oats")
    mill.send_lot(product="oats", id="turned")
    mill.send_lot(product="oats", id="turned", revision=2, decision="fail")
    assert "All 1 27.5" in mill.read("/summaries?product=oats&decision=pass")


def test_a_tag_is_found_in_any_case_and_stays_text_in_a_workbook(mill):
    address = mill.send_lot(product="spelt", tags={"Supplier": "<r>A & <B</r>"})
    assert "Supplier <r>A & <B</r> Ticket not given Pass" in mill.read(issue(mill, address))
    file = io.BytesIO(mill.get("/summaries.xlsx?product=spelt").content)
    sheet = CalamineWorkbook.from_filelike(file).get_sheet_by_index(0, load_merged_cells=False)
    assert sheet.to_python()[1][0] == "<r>A & <B</r>"


def test_a_cursor_that_the_hub_cannot_have_given_is_refused(mill):
    assert "Start again" in mill.get(f"/api/v1/results?after={10**17}").json()["error"]


def test_a_number_that_a_restored_hub_gives_again_has_another_code():
    lost = Certificate("north-mill", 7, "intake-1", "a", 1, "2027-01-02T09:00:00.000Z", "Ada")
    assert lost.label != lost._replace(lot="b").label
