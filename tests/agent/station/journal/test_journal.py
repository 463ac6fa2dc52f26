import shutil
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nirmill_agent.records.sealed import DamagedRecordError
from nirmill_agent.station.journal import copying, store
from nirmill_agent.station.journal.receipts import Receipts
from nirmill_agent.station.journal.store import StorageError
from nirmill_drivers.errors import InputError
from tests.support.bench_driver import absorbance_of
from tests.support.journal import correct, exported, flip, lot_draft
from tests.support.station import add_results, open_journal


def samples(journal):
    with journal.store.reading() as tables:
        return tables.execute("SELECT journal, number, sample FROM results ORDER BY id").fetchall()


def receipt_for(journal, seq):
    result = journal.result_from(journal.current, seq).message
    return {key: result[key] for key in ("journal", "seq", "time")}


def check_receipt(journal, receipt, consumer="hub"):
    receipts = Receipts(journal, ["hub"])
    receipts.take(consumer, receipt)
    return consumer in receipts.of(receipt["journal"])


@pytest.fixture(scope="module")
def intact(tmp_path_factory):
    folder = tmp_path_factory.mktemp("intact")
    with open_journal(folder) as journal:
        add_results(journal, 120)
        rows = samples(journal)
    return (folder / "journal.db").read_bytes(), rows


def test_numbers_go_on_after_a_restart_and_commits_are_synced(tmp_path):
    with open_journal(tmp_path) as journal:
        assert journal.store.value("PRAGMA synchronous") == 2
        add_results(journal, 2)
        name = journal.current.id
    with open_journal(tmp_path) as journal:
        add_results(journal, 1)
        assert samples(journal)[-1] == (name, 3, "00003")


def test_a_renamed_station_starts_a_new_id_and_keeps_its_history(tmp_path):
    with open_journal(tmp_path) as journal:
        add_results(journal, 2)
    with open_journal(tmp_path, station="intake-2") as journal:
        assert [(v.origin["station"], v.seq) for v in journal.volumes.values()] == [
            ("intake-1", 2),
            ("intake-2", 0),
        ]
        assert journal.latest() is None


def test_a_newer_journal_is_refused_untouched(tmp_path):
    with closing(sqlite3.connect(tmp_path / "journal.db")) as database:
        database.execute("PRAGMA user_version = 99")
    before = (tmp_path / "journal.db").read_bytes()
    with pytest.raises(InputError, match="upgrade nirmill"), open_journal(tmp_path):
        pass
    assert (tmp_path / "journal.db").read_bytes() == before


def test_a_full_file_changes_nothing_and_releases_the_reserve(tmp_path):
    with open_journal(tmp_path) as journal:
        journal.store.value("PRAGMA max_page_count = 400")
        with pytest.raises(StorageError, match="full"):
            add_results(journal, 1000)
        assert not (tmp_path / "reserve").exists()
        journal.store.value("PRAGMA max_page_count = 10000")
        add_results(journal, 1)
        assert [row[1] for row in samples(journal)] == list(range(1, journal.current.seq + 1))
        assert journal.store.value("SELECT count(*) FROM spectra") == journal.current.seq


@pytest.mark.parametrize(
    ("damage", "least"),
    [
        (lambda content: b"junk" * 1024 + content[4096:], 0),
        (lambda content: content[: len(content) * 2 // 3], 50),
        (lambda content: content[:150_000] + bytes(20_000) + content[170_000:], 100),
        (lambda content: b"not a database", 0),
    ],
    ids=["header", "truncated", "zeroed", "foreign"],
)
def test_damage_is_set_aside_and_salvaged_under_a_new_id(tmp_path, intact, damage, least):
    content, rows = intact
    (tmp_path / "journal.db").write_bytes(damage(content))
    with open_journal(tmp_path) as journal:
        kept = samples(journal)
        assert len(kept) >= least
        assert set(kept) <= set(rows)
        assert (journal.current.seq, journal.current.id != rows[0][0]) == (0, True)
        for volume in journal.volumes.values():
            lost = journal.missing(volume, "results", 1, volume.seq)
            held = {seq for name, seq, _ in kept if name == volume.id}
            assert {n for a, b in lost for n in range(a, b + 1)} == set(
                range(1, volume.seq + 1)
            ) - held
    [aside] = tmp_path.glob("damaged-*/journal.db")
    assert aside.read_bytes() == damage(content)


@given(start=st.floats(0, 1), junk=st.binary(min_size=1, max_size=40), times=st.integers(1, 200))
def test_no_damage_stops_the_journal_or_alters_a_result(
    tmp_path_factory, intact, start, junk, times
):
    content, folder = bytearray(intact[0]), tmp_path_factory.mktemp("damaged")
    at = int(start**3 * len(content))
    content[at : at + len(junk) * times] = junk * times
    (folder / "journal.db").write_bytes(content)
    with open_journal(folder) as journal:
        add_results(journal, 1)
        for volume in journal.volumes.values():
            for seq in range(1, volume.seq + 1):
                try:
                    record = journal.replay_from(volume, "results", seq)
                except StorageError:
                    assert journal.store.damage
                    return
                if record:
                    assert record.messages["result"]["sample"] == f"{record.number:05}"


def test_a_salvage_that_was_killed_is_finished_at_the_next_start(tmp_path, intact, monkeypatch):
    (tmp_path / "journal.db").write_bytes(
        intact[0].replace(b'"sample":"00120"', b'"sample":"00121"')
    )
    with monkeypatch.context() as patch:
        patch.setattr(copying, "seal_spectrum", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError), open_journal(tmp_path):
            pass
    with open_journal(tmp_path) as journal:
        assert samples(journal) == intact[1][:-1]
        assert journal.current.id != intact[1][0][0]


def test_a_contradicting_receipt_moves_only_what_is_in_doubt_with_its_corrections(tmp_path):
    with open_journal(tmp_path) as journal:
        add_results(journal, 5)
        assert check_receipt(journal, receipt_for(journal, 3))
    with open_journal(tmp_path) as journal:
        add_results(journal, 2)
        old = journal.current.id
        correct(journal, 7, "right")
        assert not check_receipt(journal, {"journal": old, "seq": 9})
        assert journal.current.id == old, "without a time, a receipt proves nothing"
        assert not check_receipt(journal, {**receipt_for(journal, 7), "seq": 9})
        new = journal.current.id
        assert samples(journal)[4:] == [(old, 5, "00005"), (new, 1, "00006"), (new, 2, "right")]
        assert (
            len(journal.spectrum_of(journal.result_from(journal.current, 2))["absorbance"]) == 141
        )


def test_a_fork_takes_whole_lots_along_as_new_revisions(tmp_path):
    with open_journal(tmp_path) as journal:
        add_results(journal, 3)
        journal.add_events([], [lot_draft([1, 2])])
        assert check_receipt(journal, receipt_for(journal, 3))
    with open_journal(tmp_path) as journal:
        add_results(journal, 1)
        journal.add_events([], [lot_draft([3, 4], "T2")])
        check_receipt(journal, {**receipt_for(journal, 4), "seq": 9})
        old, new = journal.volumes
    lots = [
        (lot["journal"], lot["revision"], lot["scans"]) for lot in exported(tmp_path, lots=True)
    ]
    assert lots == [(old, 1, "1;2"), (new, 2, "1;2")]
    assert [row["sample"] for row in exported(tmp_path) if row["journal"] == new] == [
        "00003",
        "00004",
    ]


@pytest.mark.parametrize(
    ("time", "fits"),
    [
        ("2027-01-02T09:15:42.710000+01:00", True),
        ("2027-01-02T08:15:42Z", True),
        ("2027-01-02T08:15:43.000Z", True),
        ("2027-01-02T08:15:42.711Z", False),
        ("2027-01-02T08:15:41Z", False),
    ],
)
def test_only_a_listed_consumer_with_truly_another_time_forks_the_journal(tmp_path, time, fits):
    with open_journal(tmp_path) as journal:
        add_results(journal, 1, time="2027-01-02T08:15:42.710Z")
        receipt = receipt_for(journal, 1) | {"time": time}
        assert (check_receipt(journal, receipt, "guest"), len(journal.volumes)) == (fits, 1)
        assert (check_receipt(journal, receipt), len(journal.volumes)) == (fits, 2 - fits)


def test_a_result_its_lots_and_the_state_commit_together_and_reach_every_subscriber(tmp_path):
    heard = []
    with open_journal(tmp_path) as journal:
        add_results(journal, 1)
        result, scan = journal.latest().message, journal.spectrum_of(journal.latest())
        journal.subscribe(lambda record: 1 / 0)
        journal.subscribe(lambda record: heard.append(record[1:3]))
        with pytest.raises(KeyError):
            journal.add_result(result, scan, ["key"], lots=[{}], open_lot="T1")
        assert (journal.is_taken("key"), journal.store.recall("open_lot")) == (False, None)
        journal.add_result(result, scan, [], lots=[lot_draft([1, journal.next_seq])], open_lot="T2")
    assert heard == [("results", 2), ("lots", 1)]
    with open_journal(tmp_path) as journal:
        assert journal.replay_from(journal.current, "lots", 1).messages["lot"]["scans"] == [1, 2]
        assert journal.store.recall("open_lot") == "T2"


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    """The files of a journal whose 12 results are all still in the write-ahead log."""
    folder = tmp_path_factory.mktemp("killed")
    with open_journal(folder / "live") as journal:
        add_results(journal, 12)
        return shutil.copytree(folder / "live", folder / "copy", ignore=lambda *_: ["reserve"])


@given(where=st.floats(0, 1), has_mark=st.booleans())
def test_after_a_flipped_bit_in_the_log_no_number_is_used_again(
    tmp_path_factory, killed, where, has_mark
):
    folder = shutil.copytree(killed, tmp_path_factory.mktemp("flipped") / "data")
    if not has_mark:
        (folder / "position").unlink()
    log = bytearray((folder / "journal.db-wal").read_bytes())
    log[int(where * 0.9 * len(log))] ^= 4
    (folder / "journal.db-wal").write_bytes(log)
    with open_journal(folder) as journal:
        assert journal.current.seq == 0
        assert journal.current.id not in (killed / "position").read_text()
        assert all(sample == f"{seq:05}" for _, seq, sample in samples(journal))
    assert [file.read_bytes() for file in folder.glob("damaged-*/*-wal")] == [log] * has_mark


@given(where=st.floats(0, 1))
def test_a_log_that_a_kill_cut_short_is_no_damage(tmp_path_factory, killed, where):
    folder = shutil.copytree(killed, tmp_path_factory.mktemp("cut") / "data")
    (folder / "position").unlink()
    log = (folder / "journal.db-wal").read_bytes()
    end = 32 + int(where * len(log))
    (folder / "journal.db-wal").write_bytes(log[:end] + bytes(len(log[end:])))
    with open_journal(folder):
        assert not list(folder.glob("damaged-*"))


def test_the_log_of_a_deleted_journal_is_never_applied_to_a_new_one(tmp_path, killed):
    folder = shutil.copytree(killed, tmp_path / "data")
    (folder / "journal.db").unlink()
    with open_journal(folder) as journal:
        add_results(journal, 1)
        assert samples(journal)[-1][:2] == (journal.current.id, 1)
        assert journal.store.value("PRAGMA integrity_check") == "ok"
    assert len(list(folder.glob("damaged-*"))) == 1


def test_a_result_whose_spectrum_is_damaged_is_salvaged_with_its_correction(tmp_path):
    with open_journal(tmp_path) as journal:
        add_results(journal, 1, protein=17.57)
        correct(journal, 1, "T9")
    flip(tmp_path / "journal.db", absorbance_of(17.57)[70].tobytes())
    with open_journal(tmp_path) as journal:
        add_results(journal, 1)
    first, second = exported(tmp_path, spectra=True)
    assert (first["sample"], first["protein_nir"], first["1300"]) == ("T9", 17.57, None)
    assert second["journal"] != first["journal"]


def test_damage_that_stops_the_start_of_a_large_journal_is_salvaged_at_the_next(
    tmp_path, intact, monkeypatch
):
    monkeypatch.setattr(store, "_CHECKED_AT_START_BYTES", 0)
    (tmp_path / "journal.db").write_bytes(intact[0])
    flip(tmp_path / "journal.db", b'"sample":"00120"')
    with pytest.raises(StorageError, match="checksum"), open_journal(tmp_path) as journal:
        journal.latest()
    with open_journal(tmp_path) as journal:
        assert journal.latest().sample == "00119"


@given(gone=st.sets(st.integers(1, 12)), first=st.integers(1, 14), last=st.integers(0, 12))
def test_missing_names_exactly_the_numbers_that_are_not_held(tmp_path_factory, gone, first, last):
    with open_journal(tmp_path_factory.mktemp("gaps")) as journal:
        add_results(journal, 12)
        with journal.store.transaction() as tables:
            tables.executemany("DELETE FROM results WHERE number = ?", zip(gone))
        spans = journal.missing(journal.current, "results", first, last)
    assert [n for a, b in spans for n in range(a, b + 1)] == sorted(
        gone & {*range(first, last + 1)}
    )


def test_an_index_that_hides_a_result_is_noticed_by_export_and_by_the_station(tmp_path):
    with open_journal(tmp_path) as journal:
        add_results(journal, 5)
        name = journal.current.id
    # An entry of the index: the journal's id, the number and the row's id.
    content = (tmp_path / "journal.db").read_bytes()
    (tmp_path / "journal.db").write_bytes(
        content.replace(name.encode() + b"\5\5", b"~" * 8 + b"\5\5")
    )
    with pytest.raises(DamagedRecordError, match="index"):
        exported(tmp_path)
    with open_journal(tmp_path):
        assert [row["seq"] for row in exported(tmp_path)] == [1, 2, 3, 4, 5]
