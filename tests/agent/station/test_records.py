"""The messages, tables and export that station and hub share."""

import json
import random
from contextlib import closing
from datetime import date, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nirmill_agent import schemas
from nirmill_agent.protocol.commands import Receipt
from nirmill_agent.protocol.wire import MessageError, Topic, decode, encode
from nirmill_agent.records.export import Selection, export_table
from nirmill_agent.records.tables import (
    HUB_FILE,
    open_database,
    reading,
    store_event,
    store_result,
    store_spectrum,
)
from nirmill_agent.station.control.corrections import correct_sample
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import read_spectra
from tests.support.bench_driver import AXIS_NM, absorbance_of
from tests.support.cli import nirmill, refused
from tests.support.station import add_results, open_journal

STORE = {"result": store_result, "spectrum": store_spectrum, "event": store_event}


def exported(folder, spectra=False, **selection):
    with reading(folder) as database:
        header, rows = export_table(database, Selection(**selection), spectra)
        return [dict(zip(header, row, strict=True)) for row in rows]


@pytest.mark.parametrize("name", schemas.SHAPES)
def test_the_published_schemas_are_current(name):
    published = json.loads((schemas.FOLDER / f"{name}.json").read_text())
    assert published == schemas.schema_of(name), "run: python -m nirmill_agent.schemas"


def test_a_missing_number_is_null():
    assert encode([float("nan"), float("inf"), 0.1]) == b"[null,null,0.1]"


@given(st.binary() | st.text().map(lambda text: json.dumps({"journal": text, "seq": -1})))
def test_junk_gives_only_our_error(payload):
    with pytest.raises(MessageError):
        decode(payload, Receipt)


@pytest.mark.parametrize(
    "topic", ["nirmill/v1/a/b", "nirmill/v2/a/b/result", "nirmill/v1/a//result"]
)
def test_a_foreign_topic_is_refused(topic):
    with pytest.raises(MessageError):
        Topic.parse(topic)


def test_a_hub_fed_in_any_order_and_twice_exports_what_the_station_does(tmp_path):
    sent = []
    with open_journal(tmp_path / "station") as journal:
        journal.subscribe(lambda record: sent.extend(record.messages.items()))
        add_results(journal, 5)
        for sample in ("=wrong", "right"):
            correct_sample(journal, {"seq": 2, "sample": sample, "by": "me", "why": "typo"})
    for seed in range(5):
        (hub := tmp_path / f"hub{seed}").mkdir()
        with closing(open_database(hub / HUB_FILE, "")) as database, database:
            for kind, message in random.Random(seed).sample(sent * 2, 2 * len(sent)):
                STORE[kind](database, json.loads(encode({**message, "replayed": seed % 2 == 0})))
        assert exported(hub, spectra=True) == exported(tmp_path / "station", spectra=True)
    assert [row["sample"] for row in exported(hub)][:3] == ["00001", "right", "00003"]


def test_two_results_under_one_number_are_both_kept(tmp_path):
    with open_journal(tmp_path) as journal:
        add_results(journal, 1)
        with journal.store.transaction() as database:
            assert store_result(database, {**journal.latest(), "sample": "other"}) == "conflict"
    assert sorted(row["sample"] for row in exported(tmp_path)) == ["00001", "other"]


def test_order_follows_seq_when_the_clock_jumps_and_filters_apply(tmp_path):
    with open_journal(tmp_path) as journal:
        add_results(journal, 1)
        add_results(journal, 1, time="2001-01-01T12:00:00.000Z", product="durum")
    today = date.today()
    for selection, seqs in [
        ({}, [1, 2]),
        ({"product": "durum"}, [2]),
        ({"sample": "00001"}, [1]),
        ({"sample": "1' OR '1"}, []),
        ({"since": today - timedelta(1), "until": today}, [1]),
        ({"since": date.min, "until": date(2001, 1, 2)}, [2]),
    ]:
        assert [row["seq"] for row in exported(tmp_path, **selection)] == seqs


def test_exported_spectra_are_read_back_exactly_with_no_lab_column(tmp_path):
    with open_journal(tmp_path) as journal:
        add_results(journal, 1, sample="=1+1")
        add_results(journal, 1, protein=13.0)
    (tmp_path / "out.csv").write_text(nirmill("export", tmp_path, "--spectra").stdout)
    spectra = read_spectra([tmp_path / "out.csv"])
    assert list(spectra.samples) == ["=1+1", "00002"]
    assert "protein" not in spectra.columns
    np.testing.assert_array_equal(spectra.wavelengths_nm, AXIS_NM)
    np.testing.assert_array_equal(spectra.values, [absorbance_of(12.0), absorbance_of(13.0)])


def test_near_axes_are_merged_and_far_ones_are_refused(tmp_path):
    with open_journal(tmp_path) as journal:
        add_results(journal, 2)
        add_results(journal, 1, axis_nm=np.linspace(952, 1648, 228))
        rows = exported(tmp_path, spectra=True)
        assert ("950" in rows[0], "955" in rows[0]) == (False, True)
        assert rows[2]["1300"] == pytest.approx(rows[0]["1300"], abs=1e-3)
        add_results(journal, 1, axis_nm=np.linspace(1350, 1650, 50), product="durum")
    with pytest.raises(InputError, match="different ranges"):
        exported(tmp_path, spectra=True)
    assert len(exported(tmp_path, spectra=True, product="wheat")) == 3


def test_export_explains_a_folder_that_is_not_a_stations(tmp_path):
    assert "data folder" in refused("export", tmp_path)
    (tmp_path / "journal.db").write_text("not a database")
    assert "journal.db" in refused("export", tmp_path)
