"""Storing and finding records, on SQLite and on PostgreSQL."""

import json
import random
import threading
from datetime import timedelta
from functools import partial

import pytest
from sqlalchemy import func, select

from nirmill_agent.hub.ingest.intake import Intake
from nirmill_agent.hub.store import delivery, processes, schema, stations
from nirmill_agent.hub.store.records import reading, search, waiting
from nirmill_agent.hub.store.records.search import Listing
from nirmill_agent.protocol.wire import parse_time, timestamp
from nirmill_agent.records.export import export_table, lots_table
from nirmill_agent.records.rows import Search
from nirmill_agent.records.sealed import DamagedRecordError
from tests.support.hub import ORIGIN, health, measurement, result, spectrum
from tests.support.hub_records import START, correction, deliver, event, fill, lot, place_of


def found(store, stream="results", sites=None, typed=False, **wanted):
    with store.reading(sites) as view:
        query = search.as_typed(view, [stream], Search(**wanted)) if typed else Search(**wanted)
        page = search.find(view, stream, query)
        assert search.total(view, stream, query, 1000) == len(page.rows) + page.damaged
        return page.rows


def damage_in(view):
    found = (delivery.find_damage(view, name, delivery.ids(view, name)) for name in schema.RECORDS)
    return [record for records in found for record in records]


def samples(store, **wanted):
    return [row.sample for row in found(store, **wanted)]


def exported(view, table=export_table, **selection):
    header, lines, _ = table(partial(search.in_order, view), Search(match="exact", **selection))
    return [dict(zip(header, line, strict=True)) for line in lines]


def receipts(answers):
    return {key[1]: json.loads(notice.payload) for key, notice in answers.receipts.items()}


def test_messages_are_kept_whole_and_once(store):
    novel = {"colour": {"hue": [1, 2]}}
    sent = [
        result(1, values={"protein": measurement(**novel)}, sample="a\0b" + "x" * 5000, **novel),
        lot(1, was=5, corrects=5, **novel),
        event(1, sample=5, was=5, corrects=5, **novel),
        event(1, **novel) | {"number": None},
    ]
    deliver(store, *sent, *sent, spectrum(1, **novel), health(1, **novel))
    answers = deliver(store, *(message | {"replayed": True} for message in sent), result(2))
    assert answers.notices == []
    stored = [found(store)[1], *found(store, "lots"), *found(store, "events")[::-1]]
    assert [row.message for row in stored] == sent
    with store.reading() as view:
        others = view.connection.scalar(select(schema.spectra.c.other_fields))
        assert json.loads(others) == novel
        assert reading.spectrum_of(view, stored[0]) == spectrum(1)


def test_the_longest_ids_and_tags_are_stored_however_often_they_are_corrected(store):
    letters = random.Random(0)
    ids = ["".join(chr(letters.randrange(0x4E00, 0x9000)) for _ in range(256)) for _ in range(8)]
    tags = {"supplier": ids[6], "ticket": ids[7]}
    first = result(1, sample=ids[0], tags=tags)
    renamed = lot(1, sample="T1", former_ids=ids[:6], tags=tags)
    deliver(store, first, renamed, *(correction(n, first, ids[n], n) for n in range(1, 6)))
    deliver(store, correction(6, first, "T1", 6))
    assert [row.samples for row in found(store, sample="T1")] == [[*ids[:6], "T1"]]
    assert [row.message for row in found(store, "lots", sample="T1")] == [renamed]


@pytest.mark.parametrize("letters", [range(0x4E00, 0x9000), range(0x20000, 0x2A000)])
def test_the_longest_id_supplier_and_ticket_of_one_load_each_find_it(store, letters):
    draw = random.Random(0)
    sample, *texts = ("".join(map(chr, draw.choices(letters, k=256))) for _ in range(3))
    tags = dict(zip(("supplier", "ticket"), texts, strict=True))
    deliver(store, result(1, sample=sample, tags=tags), result(2))
    for name, text in {"sample": sample, **tags}.items():
        assert samples(store, **{name: text}) == [sample]


def test_a_ring_test_sample_without_a_weight_does_not_wait_to_be_settled(store):
    ids = ["RING1", "ring-a", "Ring", "RINGWOOD-7", "T1", "RING2"]
    for number, sample in enumerate(ids, 1):
        tags = {"tonnes": "27.5"} if sample == "RING2" else {}
        facts = {"sample": sample, "tags": tags, "decision": "inconclusive", "time": timestamp()}
        deliver(store, result(number, **facts), lot(number, opened=timestamp(), **facts))
    with store.reading() as view:
        rows, total = waiting.oldest(view, Search(), 20)
    assert (sorted(row.sample for row in rows), total) == (sorted(ids[3:] * 2), 6)


def test_a_lot_without_an_id_is_no_ring_test_sample(store):
    deliver(store, lot(1, sample=None, tags={}), lot(2, sample="RING1", tags={}))
    with store.reading() as view:
        rows = search.find(view, "lots", Search(without_ring_tests=True)).rows
    assert [row.sample for row in rows] == [None]


def test_a_receipt_covers_each_stream_as_far_as_it_is_unbroken(store):
    halves = (result(1), spectrum(1), result(2), spectrum(3))
    [receipt] = receipts(deliver(store, *halves, lot(1), lot(2), lot(4), event(2))).values()
    assert (receipt["seq"], receipt["lots"], receipt["events"]) == (1, 2, 0)
    [receipt] = receipts(deliver(store, spectrum(2), result(3), lot(3), event(1))).values()
    assert (receipt["seq"], receipt["lots"], receipt["events"]) == (3, 4, 2)


def test_a_copy_with_more_fields_completes_one_that_an_older_hub_had_cut(store):
    whole = result(1, decision="fail", tags={"supplier": "Acme"})
    for copy in (result(1), whole, result(1)):
        assert deliver(store, copy).notices == []
    assert [row.message for row in found(store, decision="fail")] == [whole]
    assert len(found(store)) == 1


@pytest.mark.parametrize("seed", range(3))
def test_amendments_hold_in_whatever_order_they_arrive(store, seed):
    first = result(1, sample="wrong", product="barley")
    again = result(2, sample="right", history=True)
    again["corrects"] = place_of(first) | {"by": "lab", "why": "wrong product"}
    messages = [first, again, correction(1, first, "Nearly"), correction(2, first, "right", 2)]
    messages += [lot(1, decision="fail"), lot(2, decision="pass", revision=2), health(2)]
    random.Random(seed).shuffle(messages)
    for batch in [messages] if seed == 0 else [[message] for message in messages]:
        deliver(store, *batch)
    new, old = found(store, sample="right")
    assert (old.replaced_by, old.samples, new.holds) == (
        place_of(again),
        ["wrong", "Nearly", "right"],
        True,
    )
    assert found(store, sample="WRONG") == found(store, sample="nearly") == [old]
    assert found(store, only_holding=True) == [new]
    assert [row.decision for row in found(store, "lots", only_holding=True)] == ["pass"]
    with store.reading() as view:
        assert [line["seq"] for line in exported(view, sample="right")] == [1, 2]
        assert exported(view, sample="wrong") == []
        assert [line["decision"] for line in exported(view, lots_table)] == ["pass"]
        [station] = stations.stations(view)
        assert station.latest == old
        newest = reading.present_lot(view, ORIGIN, "lot-T1")
        assert [row.holds for row in reading.revisions_of(view, ORIGIN, "lot-T1")] == [False, True]
        assert (newest.message["revision"], reading.scans_of(view, newest, 9)) == (2, [old])


def test_a_search_ignores_case_unicode_form_and_kinds_of_space(store):
    ids = ["Straße 7", "ΟΔΟΣ\u00a01", "Cafe\u0301  2", "\uff34\uff17\u3000米", "100%", "T7 米x"]
    deliver(store, *(result(seq, sample=sample) for seq, sample in enumerate(ids, 1)))
    for typed, sample in zip(["STRASSE 7", "οδος 1", " café 2", "t7 米"], ids, strict=False):
        assert samples(store, sample=typed, typed=True) == [sample]
    assert samples(store, sample="米", typed=True) == [ids[5], ids[3]]
    assert samples(store, sample="%", typed=True) == ["100%"]
    assert samples(store, sample="米") == samples(store, sample="\0", typed=True) == []


def test_a_search_finds_what_a_plain_filter_does(store):
    fill(store, 240, stations=4)
    since, until = START + timedelta(minutes=20), START + timedelta(minutes=100)
    with store.reading() as view:
        everything = reading.load_many(view, "results", range(1, 241))
        for wanted in (
            {},
            {"product": "rye", "decision": "fail"},
            {"site": "mill-2", "since": since, "until": until},
            {"sample": "control", "since": since},
        ):
            equal = {name: text for name, text in wanted.items() if isinstance(text, str)}
            expected = [
                row
                for row in everything
                if equal.items() <= row.shown.items()
                and wanted.get("since", START) <= parse_time(row.message["time"])
                and ("until" not in wanted or parse_time(row.message["time"]) < until)
            ]
            query = Search(**wanted)
            listing = Listing(view, ["results"], query)
            first = listing.page(limit=3)
            rest = listing.page(first.last, 1000)
            assert (first.last.id, rest.last) == (first.rows[-1].id, None)
            assert first.rows + rest.rows == expected[::-1] == list(listing.rows())
            assert search.total(view, "results", query, 1000) == len(expected)
            start = search.changes(view, "results", query, 0, 3)
            end = search.changes(view, "results", query, start[-1][0], 1000)
            assert [row for _, row in start + end] == expected


def test_a_view_that_is_limited_to_sites_shows_nothing_of_the_others(store):
    secret = {"site": "south-mill"}
    theirs = result(1, product="spelt", sample="T1", **secret)
    deliver(store, theirs, spectrum(1, **secret), lot(1, **secret), health(1, **secret))
    deliver(store, correction(1, theirs, "T2"), result(1, sample="T10"))
    with store.reading(frozenset({"north-mill"})) as view:
        assert [reading.load(view, stream, 1) for stream in schema.RECORDS] == [None] * 3
        assert search.products(view) == ["wheat"]
        assert search.origins(view) == [("north-mill", "intake-1")]
        assert [station.site for station in stations.stations(view)] == ["north-mill"]
        assert stations.stations(view, ("south-mill", "intake-1")) == []
        assert [line["sample"] for line in exported(view)] == ["T10"]
        assert exported(view, **secret) == exported(view, lots_table) == []
        assert reading.result_at(view, theirs, theirs) is None
        assert reading.revisions_of(view, theirs, "lot-T1") == []
        assert list(search.in_order(view, "events", Search())) == []
        assert search.changes(view, "lots", Search(), 0, 10) == []
    assert samples(store, sites=frozenset({"north-mill"}), sample="T1", typed=True) == ["T10"]
    assert samples(store, sites=frozenset()) == []


def test_a_long_trend_keeps_the_extremes_of_each_decision(store):
    odd = {200: (30.0, "pass"), 201: (25.0, "pass"), 333: (2.0, "fail"), 334: (11.0, "fail")}
    made = []
    for seq in range(1, 601):
        values = {"protein": measurement(*odd.get(seq, (12 + seq % 7 / 10, "pass")))}
        made.append(result(seq, time=timestamp(START + timedelta(0, 20 * seq)), values=values))
    deliver(store, *made[:300])
    deliver(store, *made[300:])

    def proteins(step_s):
        with store.reading() as view:
            rows = search.extremes(view, Search(**ORIGIN, only_holding=True), step_s, charts=1)
        return [row.message["values"]["protein"]["value"] for row in rows]

    assert len(proteins(20)) == 600
    shown = proteins(86400)
    assert len(shown) < 12
    assert {30.0, 2.0, 11.0, 12.0} <= set(shown)
    deliver(store, result(601, product="rye", corrects=place_of(made[199]) | {"by": "", "why": ""}))
    assert max(proteins(86400)) == 25.0


def test_a_poller_sees_each_record_once_while_several_hubs_commit(store):
    def collect(site):
        intake = Intake(store, "hub", frozenset({site}))
        for seq in reversed(range(1, 16)):
            deliver(store, result(seq, site=site), intake=intake)

    def poll():
        with store.reading() as view:
            seen.extend(search.changes(view, "results", Search(), seen[-1][0] if seen else 0, 7))

    seen, hubs = [], [threading.Thread(target=collect, args=(f"mill-{n}",)) for n in range(3)]
    for hub in hubs:
        hub.start()
    while any(hub.is_alive() for hub in hubs):
        poll()
        hubs[0].join(0.005)
    for _ in range(7):
        poll()
    assert sorted(row.id for _, row in seen) == list(range(1, 46))
    deliver(store, correction(1, seen[3][1].message, "mended"))
    poll()
    assert [(row.id, row.sample) for _, row in seen[45:]] == [(seen[3][1].id, "mended")]


@pytest.mark.parametrize("sample", [None, "t1"])
def test_a_poller_of_passed_lots_learns_of_a_revision_to_fail(store, sample):
    def poll(after, limit=10, **wanted):
        with store.reading() as view:
            changes = search.changes(view, "lots", Search(sample=sample, **wanted), after, limit)
        seen = [(row.message["number"], row.holds) for _, row in changes]
        return seen, changes[-1][0] if changes else after

    deliver(store, lot(1, decision="pass"), lot(2, id="other", decision="pass"))
    seen, cursor = poll(0, decision="pass")
    assert seen == [(1, True), (2, True)]
    deliver(store, lot(3, revision=2, decision="fail"))
    assert poll(cursor)[0] == poll(cursor, product="wheat")[0] == [(3, True)]
    seen, cursor = poll(cursor, decision="pass")
    assert (seen, poll(cursor, decision="pass")[0]) == ([(1, False)], [])
    first, cursor = poll(0, limit=1, decision="pass")
    assert first + poll(cursor, decision="pass")[0] == [(2, True), (1, False)]


def test_part_of_an_id_finds_those_of_the_chosen_days_and_a_download_all(store):
    fill(store, 300, stations=1)
    assert len(samples(store, sample="t0", typed=True, until=START + timedelta(minutes=1))) == 2
    with store.reading() as view:
        whole = search.as_typed(view, ["results"], Search(sample="t0"))
        assert len(list(export_table(partial(search.in_order, view), whole).rows)) == 294


def test_a_lot_is_found_on_the_day_of_its_first_scan(store):
    opened, midnight = timestamp(START - timedelta(minutes=5)), START
    deliver(store, lot(1, opened=opened, time=opened), lot(2, revision=2, opened=opened))
    assert len(found(store, "lots", until=midnight, only_holding=True)) == 1
    assert found(store, "lots", since=midnight) == []


def test_a_correction_finds_the_right_one_of_two_results_under_one_number(store):
    first, second = result(1), result(1, time=timestamp(START), sample="restored")
    deliver(store, first, second, correction(1, second, "T2"))
    assert samples(store) == ["00001", "T2"]


def test_a_lot_is_awaited_although_a_later_one_has_arrived(store):
    report = health()
    report["journals"][0]["lots"] = 2
    for message, is_awaited in ((lot(2, sample="T2"), True), (lot(1), False)):
        deliver(store, report, message)
        with store.reading() as view:
            assert stations.lacks_lots(view, *stations.stations(view)) is is_awaited


def test_a_moved_result_replaces_its_copy(store):
    deliver(store, result(5), spectrum(5))
    deliver(store, result(1, journal="new", sample="00005", was=place_of(result(5))))
    assert [row.message["journal"] for row in found(store, sample="00005")] == ["new"]
    with store.reading() as view:
        assert view.connection.scalar(select(func.count()).select_from(schema.spectra)) == 0


def test_damage_is_never_shown_and_a_replay_mends_it(store):
    sent = [result(1), spectrum(1), result(2), spectrum(2), lot(1), correction(1, result(2), "T9")]
    deliver(store, *sent, health(2))
    with store.writing() as connection:
        for table, good, bad in [
            ("results", "12.2", "13.2"),
            ("lots", "12.0", "13.0"),
            ("events", "T9", "T8"),
        ]:
            change = f"message = replace(message, '{good}', '{bad}')"
            connection.exec_driver_sql(f"UPDATE {table} SET {change} WHERE id = 1")
        connection.execute(
            schema.spectra.update().filter_by(time=sent[2]["time"]).values(scans=bytes(24))
        )
    assert (samples(store), found(store, "lots")) == (["T9"], []), "T9 has its own correction"
    with store.reading() as view:
        damaged = damage_in(view)
        with pytest.raises(DamagedRecordError):
            exported(view)
        with pytest.raises(DamagedRecordError, match="spectrum"):
            reading.spectrum_of(view, reading.load(view, "results", 2))
    assert [record[3:] for record in damaged] == [
        ("results", 1),
        ("results", 2),
        ("events", 1),
        ("lots", 1),
    ]
    intake = Intake(store, "hub")
    assert receipts(intake.take([], damaged))["5f0c9a1e"]["seq"] == 0
    with store.reading() as view:
        assert processes.hub_state(view).damaged == 4
    answers = deliver(store, *sent, intake=intake)
    assert (answers.notices, receipts(answers)["5f0c9a1e"]["seq"]) == ([], 2)
    assert samples(store) == ["T9", "00001"]
    with store.reading() as view:
        assert (damage_in(view), processes.hub_state(view).damaged) == ([], 0)


def test_a_renamed_station_sends_only_what_the_hub_lacks(store):
    deliver(store, result(1), spectrum(1), health(1))
    new = {"station": "pit-2"}
    report = health(0, journal="later", **new)
    formerly = ORIGIN | {"oldest_seq": 1}
    report["journals"].insert(0, health(2, oldest_seq=2)["journals"][0] | {"formerly": formerly})
    offered = [make(seq, formerly=ORIGIN, **new) for seq in (1, 2) for make in (result, spectrum)]
    assert receipts(deliver(store, report, *offered))["5f0c9a1e"]["seq"] == 2
    assert [(row.sample, row.message["station"]) for row in found(store)] == [
        ("00002", "pit-2"),
        ("00001", "intake-1"),
    ]


def test_clones_are_noticed_and_a_restart_is_not(store):
    intake, warnings = Intake(store, "hub"), []
    for clock in ("a", "b", "b", "c", "b"):
        deliver(store, health(clock=clock, journal=clock), intake=intake)
        with store.reading() as view:
            warnings.append(list(stations.states(view)[0].warnings))
    assert warnings == [[], [], [], [], ["clones"]]
