"""Tables as people save them give what the clean table gives, or a message with the cause."""

import csv
import io
import re
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import numbers, read_each, read_spectra, source
from tests.support.spectra_files import write_xlsx

AXIS = list(range(1100, 1220, 10))
# More rows than the reader looks at to find the layout.
VALUES = np.random.default_rng(0).uniform(0.1, 2.5, (200, len(AXIS))).round(3)
SAMPLES = ["00417", "Mühle 1", *(f"S{row // 2}" for row in range(2, len(VALUES)))]
PROTEIN = [12.5, 9.875] * (len(VALUES) // 2)
CLEAN = [
    ["sample", "protein", *AXIS],
    *([*cells, *scan] for *cells, scan in zip(SAMPLES, PROTEIN, VALUES.tolist(), strict=True)),
]


def text(rows=CLEAN, decimal=".", **dialect):
    stream = io.StringIO()
    spelt = ([str(c).replace(".", decimal) if isinstance(c, float) else c for c in r] for r in rows)
    csv.writer(stream, **{"lineterminator": "\n", **dialect}).writerows(spelt)
    return stream.getvalue()


def headed(pattern, first="sample"):
    return text([[first, "protein", *map(pattern.format, AXIS)], *CLEAN[1:]])


def transposed(rows=CLEAN):
    return list(zip(*rows, strict=True))


@pytest.fixture
def read(tmp_path):
    def read(content, name="scans.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_spectra([path])

    return read


def assert_clean(spectra):
    assert list(spectra.samples) == SAMPLES
    assert list(spectra.columns) == ["protein"]
    assert numbers(spectra.columns["protein"], "protein", "").tolist() == PROTEIN
    assert spectra.wavelengths_nm.tolist() == AXIS
    np.testing.assert_array_equal(spectra.absorbance(), VALUES)


SAME = {
    "clean": text(),
    "semicolons and decimal commas": text(decimal=",", delimiter=";"),
    "tabs and decimal commas": text(decimal=",", delimiter="\t"),
    "quoted decimal commas": text(decimal=","),
    "all quoted": text(quoting=csv.QUOTE_ALL),
    "quoted ids": text(quoting=csv.QUOTE_NONNUMERIC),
    "spaces after commas": text().replace(",", ", "),
    "spaces for commas": text(delimiter=" "),
    "old Mac line ends": text(lineterminator="\r"),
    "no last line end": text().rstrip(),
    "Windows-1252": text(lineterminator="\r\n").encode("cp1252"),
    "UTF-16": text(delimiter="\t").encode("utf-16"),
    "UTF-16, big-endian": "\ufeff".encode("utf-16-be") + text().encode("utf-16-be"),
    "byte-order mark": text().encode("utf-8-sig"),
    "accents as macOS stores them": text().replace("ü", "u\u0308"),
    "separator line": "sep=|\n" + text(delimiter="|"),
    "title": "NIR reflectance; harvest 2026, 2027\n\nName:,Ana\n" + text(),
    "blank rows": text().replace("\n", "\n\n") + ",,,\n  \n",
    "empty columns around": text([["", *row, ""] for row in CLEAN]),
    "units row": text([CLEAN[0], ["", "%", *["AU"] * len(AXIS)], *CLEAN[1:]]),
    "totals row": text([*CLEAN, ["Total", 1.0, *VALUES.sum(axis=0).tolist()]]),
    "files pasted together": text([*CLEAN[:181], CLEAN[0], *CLEAN[181:]]),
    "descending axis": text([[*row[:2], *row[:1:-1]] for row in CLEAN]),
    "lab value last": text([[row[0], *row[2:], row[1]] for row in CLEAN]),
    "lab value within": text([[row[0], *row[2:8], row[1], *row[8:]] for row in CLEAN]),
    "Sample ID": headed("{}", "Sample ID"),
    "unnamed ids": headed("{}", ""),
    **{pattern: headed(pattern) for pattern in ("{} nm", "X{}", "band{}", "{}.0", "{:,}", "nm_{}")},
    "in columns": text(transposed()),
    "in columns, European": text(transposed(), decimal=",", delimiter=";"),
    "in columns, with a title": "Harvest 2026\n" + text(transposed()).replace("sample", "nm"),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_a_table_reads_the_same_however_it_was_saved(read, content):
    assert_clean(read(content))


@pytest.mark.parametrize(
    "rows", [CLEAN, transposed(), [["Title"], [], *([None, *r] for r in CLEAN)]]
)
def test_a_workbook_reads_the_same(tmp_path, rows):
    assert_clean(read_spectra([write_xlsx(tmp_path / "b.xlsx", notes=[["hello"]], data=rows)]))


def test_sheets_are_joined_only_if_they_hold_different_samples(tmp_path):
    path = write_xlsx(tmp_path / "b.xlsx", one=CLEAN[:3], two=[CLEAN[0], *CLEAN[3:]])
    assert_clean(read_spectra([path]))
    with pytest.raises(InputError, match="sheets 'raw' and 'snv'"):
        read_spectra([write_xlsx(path, raw=CLEAN, snv=CLEAN)])


@pytest.mark.parametrize("flip", [list, transposed])
@pytest.mark.parametrize("pattern", ["{}", "S{}"])
def test_numbered_samples_are_not_taken_for_the_axis(read, flip, pattern):
    ids = [pattern.format(1001 + row) for row in range(len(VALUES))]
    rows = [["sample", *AXIS], *([i, *scan] for i, scan in zip(ids, VALUES.tolist(), strict=True))]
    spectra = read(text(flip(rows)))
    assert list(spectra.samples) == ids
    np.testing.assert_array_equal(spectra.values, VALUES)


@pytest.mark.parametrize("axis", [[1680, 1940, 2100, 2180], list(range(740, 752))])
def test_short_and_step_one_axes_win_over_numbered_samples_and_lab_values(read, axis):
    rows = [[f"{417 + row:05}", 2000 + 10 * row, *VALUES[row, : len(axis)]] for row in range(20)]
    assert read(text([["sample", "peak", *axis], *rows])).axis.tolist() == axis


@pytest.mark.parametrize(
    ("header", "sample"),
    [("", "bag"), ("V1,V2\n", "bag"), ("nm,Absorbance\n", "bag"), ("Wavelength,B7\n", "B7")],
)
def test_a_two_column_file_is_one_scan(read, header, sample):
    spectra = read(header + text(transposed([AXIS, VALUES[0].tolist()])), "bag.csv")
    assert list(spectra.samples) == [sample]
    np.testing.assert_array_equal(spectra.values, VALUES[:1])


def test_micrometres_become_nanometres(read):
    rows = transposed([["Wavelength (µm)", *(nm / 1000 for nm in AXIS)], ["a", *VALUES[0]]])
    np.testing.assert_allclose(read(text(rows)).wavelengths_nm, AXIS)


@pytest.mark.parametrize("cell", ["", "NaN", "n/a", "#DIV/0!"])
def test_a_missing_spectral_cell_spoils_only_its_own_point(read, cell):
    spectra = read(text([*CLEAN, ["last", 1, cell, *VALUES[0, 1:]]]))
    assert np.argwhere(np.isnan(spectra.values)).tolist() == [[len(VALUES), 0]]


BAD = {
    "line 202: it has 5 cells": text() + "last,1,0.1,0.2,0.3",
    "line 202: it has 15 cells": text() + "last,1,5" + ",0.2" * len(AXIS),
    "line 202: 'oops' in column 3": text() + "last,1,oops" + ",0.2" * (len(AXIS) - 1),
    "line 2: .*quotation mark": text().replace("00417", '"00417'),
    "column 2: 'oops' in point 6": re.sub(r"\n1130,[^,]*", "\n1130,oops", text(transposed())),
    "line 6: it has 200 cells": re.sub(r"\n1130,[^,]*", "\n1130", text(transposed())),
    "1110 nm appears twice": text().replace(",1120,", ",1110,", 1),
    "holds channel numbers": text([["sample", "protein", *range(1, 13)], *CLEAN[1:]]),
    "no spectra were found": text(CLEAN[:1]),
    "is empty": "",
    "not a known format": bytes(range(256)) * 9,
    "Raman": "Raman shift (cm-1),a\n" + text(transposed([AXIS, VALUES[0]])),
}


@pytest.mark.parametrize(("message", "content"), BAD.items(), ids=BAD)
def test_a_broken_table_is_refused_with_file_and_cause(read, message, content):
    with pytest.raises(InputError, match=rf"scans\.csv: .*{message}"):
        read(content)


def test_neither_of_two_columns_with_one_name_answers_to_it(read):
    spectra = read(text([[*row[:2], *row[1:]] for row in CLEAN]))
    assert "protein" not in spectra.columns
    assert len(spectra.columns) == 2


def test_marks_get_their_standard_names_and_blank_ids_stay_apart(read):
    spectra = read("Device Id,SIMULATED,id,1100,1102,1104\nN7,TRUE,,1,2,3\nN7,FALSE,,1,2,3\n")
    assert spectra.columns["instrument"] == ["N7", "N7"]
    assert [cell == "true" for cell in spectra.columns["simulated"]] == [True, False]
    assert spectra.samples == ["scans:1", "scans:2"]


def test_a_folder_is_read_in_natural_order_and_joined_on_the_common_range(tmp_path):
    (tmp_path / "s10.csv").write_text("sample,fat,1101,1103,1105,1107\nlate,3,.1,.3,.5,.7\n")
    (tmp_path / "s9.csv").write_text("sample,oil,1100,1102,1104,1106\nearly,2,.1,.2,.3,.4\n")
    for ignored in ("notes.pdf", ".s1.csv", "~$s.xlsx"):
        (tmp_path / ignored).write_text("x")
    assert [part.samples for part in read_each([tmp_path])] == [["early"], ["late"]]
    joined = read_spectra([tmp_path])
    assert joined.columns == {"oil": ["2", ""], "fat": ["", "3"]}
    assert joined.axis.tolist() == [1102, 1104, 1106]
    np.testing.assert_allclose(joined.values, [[0.2, 0.3, 0.4], [0.2, 0.4, 0.6]])


@pytest.mark.parametrize(
    "limit", ["MAX_FILE_BYTES", "MAX_LINE_CHARACTERS", "MAX_CHANNELS", "MAX_ROWS", "MAX_VALUES"]
)
@pytest.mark.parametrize("flip", [list, transposed])
def test_each_limit_is_enforced(read, monkeypatch, limit, flip):
    monkeypatch.setattr(source, limit, 10)
    with pytest.raises(InputError, match="limit of"):
        read(text(flip(CLEAN)))


def test_a_workbook_that_would_exhaust_the_memory_is_refused(tmp_path):
    corners = '<row r="1"><c r="A1"><v>1</v></c></row><row><c r="XFD1048576"><v>1</v></c></row>'
    with pytest.raises(InputError, match="stray cells"):
        read_spectra([write_xlsx(tmp_path / "sparse.xlsx", data=corners)])
    data = bytearray(write_xlsx(tmp_path / "bomb.xlsx", data=CLEAN).read_bytes())
    size_at = data.rindex(b"PK\x01\x02") + 24
    data[size_at : size_at + 4] = (2**31).to_bytes(4, "little")
    (tmp_path / "bomb.xlsx").write_bytes(data)
    with pytest.raises(InputError, match="unpacked, it is above the limit"):
        read_spectra([tmp_path / "bomb.xlsx"])


@given(st.lists(st.floats(-3, 6), min_size=len(AXIS), max_size=len(AXIS)))
def test_every_number_is_read_to_the_last_bit(tmp_path_factory, scan):
    path = tmp_path_factory.getbasetemp() / "exact.csv"
    path.write_text(text([*CLEAN, ["last", 1, *scan]]), encoding="utf-8")
    assert read_spectra([path]).values[-1].tolist() == scan


@cache
def upright_and_turned(path):
    """Return a table's scans, and its text when turned, without the corner cell."""
    rows = list(csv.reader(io.StringIO(path.read_text(encoding="utf-8"))))
    rows[0][0] = ""
    return read_spectra([path]), text(transposed(rows))


@pytest.mark.parametrize("corner", ["sample", "wavelength", ""])
def test_real_data_sets_read_the_same_on_their_side(shared, read, corner):
    for path in (shared / "data").glob("*/test.csv"):
        upright, content = upright_and_turned(path)
        turned = read(corner + content)
        assert (turned.samples, turned.columns) == (upright.samples, upright.columns), path
        np.testing.assert_array_equal(turned.values, upright.values)


def test_ids_in_an_unknown_code_page_stay_apart(read):
    content = "sample,1100,1102,1104\n" + "".join(f"{c}a,.1,.2,.3\n" for c in "ŤŹť")
    assert len(set(read(content.encode("cp1250")).samples)) == 3


def test_an_id_written_as_a_text_formula_is_its_text(read):
    assert list(read('sample,1100,1102,1104\n="00417",.1,.2,.3\n').samples) == ["00417"]
