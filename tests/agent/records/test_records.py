"""The messages, tables and export that station and hub share."""

import json
import re
import subprocess
from datetime import date, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nirmill_agent import schemas
from nirmill_agent.protocol.commands import Receipt
from nirmill_agent.protocol.wire import MessageError, Topic, decode, encode
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import read_spectra
from tests.support.bench_driver import AXIS_NM, absorbance_of
from tests.support.cli import NIRMILL
from tests.support.journal import correct, exported, flip, lot_draft
from tests.support.station import add_results, open_journal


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


def test_exported_spectra_are_read_back_exactly_with_no_lab_column(tmp_path, command):
    with open_journal(tmp_path) as journal:
        add_results(journal, 1, sample="=1+1")
        add_results(journal, 1, protein=13.0)
    (tmp_path / "out.csv").write_text(command("export", tmp_path, "--spectra").stdout)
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


def test_export_explains_a_folder_that_is_not_a_stations(tmp_path, command):
    assert "data folder" in command.refused("export", tmp_path)
    (tmp_path / "journal.db").write_text("not a database")
    assert "journal.db" in command.refused("export", tmp_path)


def test_export_shows_the_decision_the_terms_and_which_result_holds(tmp_path):
    limit = {"min": 11.5, "outcome": "fail"}
    protein = {"value": 9.0, "low": 8.8, "high": 9.2, "unit": "%", "moisture_basis": 12.0}
    values = {"protein": {**protein, "status": "ok", "model": "m", "limit": limit}}
    identity = {"grain": {"identity": "rye", "probability": 0.9, "candidates": ["rye", "oat"]}}
    with open_journal(tmp_path) as journal:
        add_results(journal, 1, values=values, tags={"protein": "=1"})
        correct(journal, 1, "T1")
        place = {name: journal.latest().message[name] for name in ("journal", "seq", "time")}
        again = {"corrects": {**place, "by": "me", "why": "feed"}, "history": True}
        add_results(journal, 1, sample="T1", product="feed", identity=identity, **again)
        assert journal.latest().message["seq"] == 1
        assert [row.message["seq"] for row in journal.holding(journal.current.id, "T1", 1)] == [2]
    [first] = exported(tmp_path, product="wheat")
    assert first.items() >= {
        "sample": "T1",
        "first_sample": "00001",
        "decision": "fail",
        "protein_nir_unit": "%",
        "protein_nir_moisture_basis": 12.0,
        "protein_nir_min": 11.5,
        "holds": "false",
        "replaced_by": f"{place['journal']}:2",
        "tag_protein": "=1",
    }.items()  # fmt: skip
    [second] = exported(tmp_path, spectra=True)
    assert (second["holds"], second["grain_candidates"]) == ("true", "rye;oat")


def test_lots_export_as_the_revision_that_holds_and_trace_checks_each(tmp_path):
    with open_journal(tmp_path) as journal:
        add_results(journal, 3, sample="T1")
        journal.add_events([], [lot_draft([1, 2, 3]), lot_draft([4], "T2")])
        revised = lot_draft([1, 2], revision=2, protein=13.0, grade="A", bin=1, revised="a typo")
        journal.add_events([], [revised, lot_draft([], "T2", revision=2)])
        assert [row.message["revision"] for row in journal.newest("lots", "T1", 9)] == [2]
    [lot] = exported(tmp_path, lots=True)
    assert (lot["protein_nir"], lot["scans"], lot["grade"], lot["number"]) == (13.0, "1;2", "A", 3)
    assert exported(tmp_path, lots=True, until=date(2001, 1, 1)) == []
    done = subprocess.run([*NIRMILL, "trace", tmp_path, "T1"], capture_output=True, text=True)
    assert "does not follow from its scans" in done.stderr, "13 is not the mean of 12 and 12"
    text = done.stdout
    assert re.findall(r"from its scans (.+)", text) == ["agrees", "differs"]
    assert "1, REPLACED" in text
    assert "2, holds; a typo" in text


@pytest.mark.parametrize(
    ("text", "options", "left"),
    [
        (b"17.57", [], 2),
        (absorbance_of(17.57)[70].tobytes(), ["--spectra"], 2),
        (b"14.25", ["--lots"], 0),
        (b'"sample":"T9"', [], 2),
    ],
    ids=["result", "spectrum", "lot", "correction"],
)
def test_a_flipped_bit_is_never_exported(tmp_path, command, text, options, left):
    with open_journal(tmp_path) as journal:
        for protein in (12.0, 17.57, 13.0):
            add_results(journal, 1, protein=protein)
        correct(journal, 1, "T9")
        journal.add_events([], [lot_draft([1], protein=14.25)])
    flip(tmp_path / "journal.db", text)
    done = subprocess.run([*NIRMILL, "export", tmp_path, *options], capture_output=True, text=True)
    assert (done.returncode, "fails its checksum" in done.stderr) == (1, True)
    assert len(done.stdout.splitlines()) == 1 + left
    with open_journal(tmp_path) as journal:
        assert len(journal.volumes) == 2
    command("export", tmp_path, *options)
