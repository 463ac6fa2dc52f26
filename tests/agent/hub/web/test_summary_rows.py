"""Each row of a summary opens exactly its lots in the history."""

import csv
import html
import random
import re
from datetime import UTC, datetime, timedelta

import pytest

from nirmill_agent.protocol.wire import timestamp
from tests.support.hub import result
from tests.support.pages import Visitor, lot, served_hub
from tests.support.tools import wait_until

SUPPLIERS = ["Acme", " ACME", "Acme & Sons", "100%_", "علی\u200cرضا", None]
START = datetime(2026, 5, 1, tzinfo=UTC)


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def visitor(request, tmp_path_factory):
    """Two sites with their own shifts; lots that run, are void or simulated; single results."""
    draw = random.Random(3)
    with served_hub(request, tmp_path_factory) as (hub, send), Visitor(hub) as client:
        for number in range(1, 151):
            time, supplier = START + timedelta(hours=draw.randrange(72)), draw.choice(SUPPLIERS)
            facts = {
                "site": draw.choice(["north-mill", "south-mill"]),
                "simulated": draw.random() < 0.1,
                "tags": {"ticket": f"W-{number}"} | ({"supplier": supplier} if supplier else {}),
                "time": timestamp(time),
            }
            odd = draw.choice([{"closed_by": None}, {"scans": []}, *[{}] * 8])
            send(lot(number, 13 + number / 7000, opened=facts["time"], **facts | odd))
            if number % 3 == 0:
                send(result(number, sample=f"S{number}", **facts))
            if number % 30 == 0:
                amended = {"id": f"5f0c9a1e-{number}", "scans_journal": "5f0c9a1e", **facts}
                send(lot(1000 + number, sample=f"S{number}", opened=facts["time"], **amended))
        ring = {"sample": "RING1", "tags": {}, "opened": timestamp(START + timedelta(hours=36))}
        send(lot(2000, **ring))
        wait_until(lambda: hub.count("lots") == 156)
        client.post("/sites/south-mill", data={"shifts": "06:00 18:00"})
        yield client


def download(visitor, link):
    return list(
        csv.DictReader(visitor.get(link.replace("?", ".csv?")).text.lstrip("\ufeff").splitlines())
    )


@pytest.mark.parametrize("by", ["supplier", "shift"])
def test_a_row_opens_and_downloads_as_many_lots_as_it_counts(visitor, by):
    page = visitor.get(f"/summaries?by={by}&since=2026-05-02&until=2026-05-03").text
    rows = re.findall(r'<a href="(/lots[^"]*)"><bdi>(.*?)</bdi>.*?"Lots">(\d+)', page, re.S)
    assert len(rows) > 8
    grouped, in_all = [], []
    for link, name, count in rows:
        assert f" {count} closed lot" in visitor.read(html.unescape(link))
        samples = [row["sample"] for row in download(visitor, html.unescape(link))]
        assert len(set(samples)) == len(samples) == int(count)
        (in_all if name == "All" else grouped).extend(samples)
    assert sorted(grouped) == sorted(in_all)
    assert any(sample.startswith("S") for sample in grouped)
    assert "RING1" not in grouped
    assert [row["sample"] for row in download(visitor, "/lots?sample=ring")] == ["RING1"]


def test_the_pages_of_lots_and_single_results_miss_and_repeat_none(visitor):
    link, seen = "/lots?", []
    while link:
        page = visitor.get(link).text
        seen += re.findall(r'<td class="sample">\s*<a href="[^"]*"><bdi>(\w+)', page)
        link = html.unescape("".join(re.findall(r'href="([^"]*)">Older', page)))
    assert sorted(seen) == sorted(row["sample"] for row in download(visitor, "/lots?"))
    assert len(seen) == len(set(seen)) > 150


def test_a_supplier_or_ticket_is_found_whole_or_else_in_part(visitor):
    def found(column, query):
        return {
            row[f"tag_{column}"].strip() for row in download(visitor, f"/lots?{column}={query}")
        }

    assert found("supplier", "acme") == {"Acme", "ACME"}
    assert (found("supplier", "sons"), found("supplier", "%25")) == ({"Acme & Sons"}, {"100%_"})
    assert found("ticket", "w-12") == {"W-12"}


def test_a_lots_export_has_four_decimals(visitor):
    values = [row["protein_nir"] for row in download(visitor, "/lots?")]
    assert max(len(value.partition(".")[2]) for value in values) == 4
