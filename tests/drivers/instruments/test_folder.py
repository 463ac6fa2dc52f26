import os
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest

from nirmill_drivers.driver import Context
from nirmill_drivers.errors import InputError, InstrumentError
from nirmill_drivers.formats.source import Source
from nirmill_drivers.instruments import create_driver
from nirmill_drivers.instruments.folder import contents, driver, timing
from tests.support.spectra_files import opus

HEADER = "sample,1100,1102,1104\n"


class Watch:
    """A station's part: a journal of keys that outlives the driver, and a clock we can move."""

    def __init__(self, path, monkeypatch, needed_nm=None):
        self.needed_nm = needed_nm
        self.path, self.keys, self._skipped_s = path, set(), 0.0
        clock = SimpleNamespace(
            monotonic=lambda: time.monotonic() + self._skipped_s, time=time.time
        )
        for module in (driver, timing):
            monkeypatch.setattr(module, "time", clock)
        self.restart()

    def restart(self):
        context = Context(self.path.parent, self.keys.__contains__, needed_nm=self.needed_nm)
        self.driver = create_driver("folder", {"path": self.path.name, "settle_s": 100}, context)
        self.driver.open(30)

    def take(self, seconds=101, most=99):
        """Let the driver look, let time pass, and return the ids that it then gives."""
        taken = []
        for pause_s in (5, seconds):
            self._skipped_s += pause_s
            while len(taken) < most and (reading := self.driver.read("sample", 30)):
                self.keys |= {reading.key, reading.batch_key}
                self.driver.committed(reading)
                taken.append(reading.sample)
                self.last = reading
        return taken


@pytest.fixture
def watch(tmp_path, monkeypatch):
    (tmp_path / "in/today").mkdir(parents=True)
    return Watch(tmp_path / "in", monkeypatch)


def test_each_scan_is_taken_once_across_restarts_and_in_the_order_saved(watch):
    (watch.path / "a.csv").write_text(HEADER + "a,.1,.2,.3\nb,.1,.2,.3\nb,.1,.2,.3\n")
    (watch.path / "today/z.0").write_bytes(opus(a=[0.1, 0.2, 0.3]))
    os.utime(watch.path / "today/z.0", (0, 0))
    assert watch.take(most=3) == ["bag 7", "a", "b"]
    watch.restart()
    assert watch.take() == ["b"]
    watch.restart()
    assert watch.take() == []


def test_a_scan_is_offered_until_it_is_committed(watch):
    (watch.path / "a.csv").write_text(HEADER + "a,.1,.2,.3\nb,.1,.2,.4\n")
    watch.take(most=1)
    assert [watch.driver.read("sample", 30).sample for _ in range(2)] == ["b", "b"]


def test_renaming_or_extending_a_file_repeats_nothing(watch):
    path = watch.path / "log.csv"
    path.write_text(HEADER + ",.1,.2,.3\n")
    assert watch.take() == ["log"]
    path.write_text(HEADER + ",.1,.2,.3\n,.2,.2,.3\n")
    assert watch.take() == ["log:2"]
    path.rename(watch.path / "today/old.csv")
    assert watch.take() == []


def test_a_file_that_is_still_being_written_is_left_alone(watch):
    path = watch.path / "a.csv"
    path.write_text(HEADER + "a,.1,.2,.3\n")
    assert watch.take(seconds=50) == []
    path.write_text(HEADER + "a,.1,.2,.3\nb,.1,.2,.")
    assert watch.take(seconds=60) == ["a"]
    path.write_text(HEADER + "a,.1,.2,.3\nb,.1,.2,.3")
    assert watch.take() + watch.take() == []
    assert watch.take(seconds=500) == ["b"]


def test_an_unreadable_file_is_reported_once_and_stays_untouched(watch):
    whole = opus(a=[0.1, 0.2, 0.3])
    (watch.path / "a.0").write_bytes(whole[:-30])
    (watch.path / "b.csv").write_text(HEADER + "b,.1,.2,.3\n")
    with pytest.raises(InputError, match=r"a\.0: this OPUS file is damaged"):
        watch.take()
    assert watch.take() == ["b"]
    assert (watch.path / "a.0").read_bytes() == whole[:-30]
    (watch.path / "a.0").write_bytes(whole)
    assert watch.take() == ["bag 7"]


def test_a_locked_file_is_tried_again(watch, monkeypatch):
    def locked(path):
        raise InputError("busy")

    (watch.path / "a.csv").write_text(HEADER + "a,.1,.2,.3\n")
    with monkeypatch.context() as patch:
        patch.setattr(Source, "read", locked)
        with pytest.raises(InputError, match="busy"):
            watch.take()
        assert watch.take() == []
    assert watch.take() == ["a"]


def test_a_share_that_goes_and_returns_loses_nothing(watch):
    (watch.path / "a.csv").write_text(HEADER + "a,.1,.2,.3\n")
    away = watch.path.rename(watch.path.with_name("away"))
    with pytest.raises(InstrumentError, match="mounted"):
        watch.take()
    away.rename(watch.path)
    watch.driver.open(30)
    assert watch.take() == ["a"]


def test_a_restart_does_not_parse_finished_files_again(watch, monkeypatch):
    for number in range(5):
        (watch.path / f"{number}.csv").write_text(f"{HEADER}{number},.1,.2,.3\n")
    assert len(watch.take()) == 5
    parsed, parse = [], contents.read_source
    monkeypatch.setattr(contents, "read_source", lambda *it: parsed.append(it) or parse(*it))
    watch.restart()
    assert (watch.take(), len(parsed)) == ([], 1)


def test_an_ambiguous_file_names_the_key_that_settles_it(watch):
    (watch.path / "a.csv").write_text(HEADER + "a,7,8,9\n")
    with pytest.raises(InputError, match=r"with instrument\.quantity"):
        watch.take()


AXIS = ",".join(str(1100 + 2 * point) for point in range(100))


def row(number, sample=""):
    values = (f"{0.5 + number / 1e4 + point / 1e3:.6f}" for point in range(100))
    return ",".join([sample, *values]) + "\n"


def test_a_long_day_file_is_not_parsed_whole_for_each_row(watch, monkeypatch):
    path = watch.path / "day.csv"
    path.write_text(f"sample,{AXIS}\n" + "".join(row(number) for number in range(600)))
    assert len(watch.take(most=600)) == 600
    sizes, parse = [], contents.read_source
    monkeypatch.setattr(
        contents, "read_source", lambda it, hints: sizes.append(len(it.data)) or parse(it, hints)
    )

    def append(text):
        sizes.clear()
        with path.open("a") as file:
            file.write(text)

    append(row(600))
    assert watch.take() == ["day:601"]
    append(row(601, "T1") + row(0)[:400])
    with pytest.raises(InputError, match="last line is unfinished"):
        watch.take()
    assert watch.take() == ["T1"]
    append(row(0)[400:] + row(601, "T1"))
    assert watch.take() == ["day:603", "T1"]
    assert max(sizes) < path.stat().st_size / 3
    # Read whole, the file must give the keys that it gave in pieces.
    path.write_text(path.read_text() + row(700, "T2"))
    watch.restart()
    assert watch.take() + watch.take() == ["T2"]


@pytest.mark.parametrize("encoding", ["ascii", "utf-16"])
@pytest.mark.parametrize("layout", ["rows", "lines"])
def test_a_stall_at_any_byte_gives_no_early_result(tmp_path, monkeypatch, layout, encoding):
    values = row(7).strip(",\n").split(",")
    lines = "".join(f"{nm},{value}\n" for nm, value in zip(AXIS.split(","), values, strict=True))
    data = (f"sample,{AXIS}\n{row(7, 'T1')}" if layout == "rows" else lines).encode(encoding)
    width = 1 if encoding == "ascii" else 2
    for cut in [*range(1, len(data) - 30, 97), *range(len(data) - 30, len(data) - 2 * width)]:
        (path := tmp_path / str(cut)).mkdir()
        watch = Watch(path, monkeypatch, needed_nm=(1100, 1298))
        (path / "T1.csv").write_bytes(data[:cut])
        with suppress(InputError):
            assert watch.take(seconds=600) == [], cut
        (path / "T1.csv").write_bytes(data)
        assert watch.take() == ["T1"], cut


def test_a_file_that_stays_cut_gives_a_result_in_the_end_but_no_pass(watch):
    (watch.path / "a.csv").write_text(f"sample,{AXIS}\n{row(7, 'T1')[:-7]}")
    assert watch.take(seconds=600) == []
    assert "unfinished" in watch.driver.look(30).trouble
    assert watch.take(seconds=3000) == ["T1"]
    assert "cut short" in watch.last.doubts[0]


def test_an_empty_mount_point_is_a_missing_share(watch, monkeypatch):
    monkeypatch.setattr(os.path, "ismount", lambda path: True)
    watch.take()
    monkeypatch.setattr(os.path, "ismount", lambda path: False)
    with pytest.raises(InstrumentError, match="no longer mounted"):
        watch.take()


def test_columns_can_be_chosen_as_tags_or_ignored(tmp_path):
    (tmp_path / "a.csv").write_text(f"sample,product,Silo (no),{AXIS}\n{row(1, '7,oats,4')}")
    options = {"path": ".", "settle_s": 0, "tags": ["silo"], "ignore": ["sample", "product"]}
    folder = create_driver("folder", options, Context(tmp_path))
    folder.open(30)
    reading = folder.read("sample", 30)
    assert (reading.sample, reading.product, reading.tags) == ("a", None, {"silo": "4"})


@pytest.mark.parametrize(("cell", "is_doubted"), [("14 elokuuta 2020", True), ("14:05", False)])
def test_a_date_that_cannot_be_read_is_a_doubt(watch, cell, is_doubted):
    table = f"sample,time,1100,1102,1104\na,{cell},.1,.2,.3\n"
    (watch.path / "a.csv").write_text(table, encoding="utf-8")
    assert watch.take() == ["a"]
    assert any("cannot be read" in doubt for doubt in watch.last.doubts) is is_doubted
