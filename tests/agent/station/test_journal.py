import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nirmill_agent.station.control.corrections import correct_sample
from nirmill_agent.station.journal import salvage
from nirmill_agent.station.journal.lineage import check_receipt
from nirmill_agent.station.journal.store import StorageError
from nirmill_drivers.errors import InputError
from tests.support.station import add_results, open_journal


def samples(journal):
    return journal.store.query("SELECT journal, seq, sample FROM results ORDER BY id")


def receipt_for(journal, seq):
    result = journal.result_from(journal.current, seq)
    return {key: result[key] for key in ("journal", "seq", "time")}


@pytest.fixture(scope="module")
def intact(tmp_path_factory):
    folder = tmp_path_factory.mktemp("intact")
    with open_journal(folder) as journal:
        add_results(journal, 120)
        rows = samples(journal)
    return (folder / "journal.db").read_bytes(), rows


def test_numbers_go_on_after_a_restart_and_commits_are_synced(tmp_path):
    with open_journal(tmp_path) as journal:
        assert journal.store.query("PRAGMA synchronous") == [(2,)]
        add_results(journal, 2)
        name = journal.current.id
    with open_journal(tmp_path) as journal:
        add_results(journal, 1)
        assert samples(journal)[-1] == (name, 3, "00003")


def test_a_renamed_station_starts_a_new_id_and_keeps_its_history(tmp_path):
    with open_journal(tmp_path) as journal:
        add_results(journal, 2)
    with open_journal(tmp_path, station="intake-2") as journal:
        assert [(v.station, v.seq) for v in journal.volumes.values()] == [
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
        journal.store.query("PRAGMA max_page_count = 40")
        with pytest.raises(StorageError, match="full"):
            add_results(journal, 1000)
        assert not (tmp_path / "reserve").exists()
        journal.store.query("PRAGMA max_page_count = 1000")
        add_results(journal, 1)
        assert [row[1] for row in samples(journal)] == list(range(1, journal.current.seq + 1))
        assert journal.store.query("SELECT count(*) FROM spectra") == [(journal.current.seq,)]


@pytest.mark.parametrize(
    ("damage", "least"),
    [
        (lambda content: b"junk" * 1024 + content[4096:], 120),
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
                    assert journal.store.damaged
                    return
                if record:
                    assert record.messages["result"]["sample"] == f"{record.number:05}"


def test_a_salvage_that_was_killed_is_finished_at_the_next_start(tmp_path, intact, monkeypatch):
    (tmp_path / "journal.db").write_bytes(b"junk" + intact[0][4:])
    with monkeypatch.context() as patch:
        patch.setattr(salvage, "still_working", lambda: 1 / 0)
        with pytest.raises(ZeroDivisionError), open_journal(tmp_path):
            pass
    with open_journal(tmp_path) as journal:
        assert samples(journal) == intact[1]


def test_a_contradicting_receipt_moves_only_what_is_in_doubt_with_its_corrections(tmp_path):
    with open_journal(tmp_path) as journal:
        add_results(journal, 5)
        assert check_receipt(journal, receipt_for(journal, 3))
    with open_journal(tmp_path) as journal:
        add_results(journal, 2)
        old = journal.current.id
        correct_sample(journal, {"seq": 7, "sample": "right", "by": "me", "why": "typo"})
        assert not check_receipt(journal, {"journal": old, "seq": 9})
        assert journal.current.id == old, "without a time, a receipt proves nothing"
        assert not check_receipt(journal, {**receipt_for(journal, 7), "seq": 9})
        new = journal.current.id
        assert samples(journal)[4:] == [(old, 5, "00005"), (new, 1, "00006"), (new, 2, "right")]
        assert (
            len(journal.spectrum_of(journal.result_from(journal.current, 2))["absorbance"]) == 141
        )


def test_a_receipt_may_write_its_time_in_another_notation(tmp_path):
    with open_journal(tmp_path) as journal:
        add_results(journal, 1, time="2027-01-02T08:15:42.310Z")
        receipt = receipt_for(journal, 1) | {"time": "2027-01-02T09:15:42.310000+01:00"}
        assert check_receipt(journal, receipt)
        assert len(journal.volumes) == 1
