"""Sheets as labs send them give the values of the plain sheet, or a question."""

import zipfile

import numpy as np
import pytest

import nirmill
from nirmill.api.lab import with_lab
from nirmill_drivers.audience import collecting_notes
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import read_table
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.analytes import Analyte
from tests.support.spectra_files import grain, write_xlsx

NM = np.arange(1100, 2301, 20)
IDS = [f"W{at:02}" for at in range(24)]
LAB = np.random.default_rng(1).uniform((9, 11), (15, 16), (len(IDS), 2)).round(2)
ROWS = [(it, *values) for it, values in zip(IDS, LAB.tolist(), strict=True)]
SCANS = Spectra(grain(NM, len(IDS)), NM, IDS, "nm", "absorbance")
QUICK = {"method": "pls", "preprocess": "snv", "folds": 3}


@pytest.fixture
def sheet(tmp_path):
    def write(rows):
        (tmp_path / "lab.csv").write_text("".join(",".join(map(str, it)) + "\n" for it in rows))
        return tmp_path / "lab.csv"

    return write


def values(lab, names=("protein", "moisture"), scans=SCANS, **options):
    scans, source = with_lab(scans, lab, options)
    return source.values(scans, np.arange(len(scans)), [Analyte(it, "%") for it in names]).values


def long(*patterns):
    return [
        [cell.format(at=at + 20 * kind, id=row[0], name=name, value=row[kind]) for cell in patterns]
        for at, row in enumerate(ROWS)
        for kind, name in enumerate(("Protein", "Moisture"), 1)
    ]


LAYOUTS = {
    "analyses": [["Sample", "Analysis", "Result", "Unit"], *long("{id}", "{name}", "{value}", "%")],
    "analyses under other headers": [
        ["Auftrag", "Probe", "Prüfung", "Gehalt", "Dim.", "Status"],
        *long("90{at}", "{id}", "{name}", "{value}", "%", "ok"),
    ],
    "analyses with limits, in their own order": [
        ["Parameter", "LOQ", "Amount", "Sample ID", "Date"],
        *sorted(long("{name}", "0.1", "{value}", "{id}", "2026-08-01")),
    ],
    "analyses in several units": [
        ["Sample", "Test", "Value", "Units"],
        *([it, "protein", round(10 * protein, 1), "g/kg"] for it, protein, _ in ROWS),
        *([it, "moisture", moisture, "%"] for it, _, moisture in ROWS),
    ],
    "analyses with uncertainties": [
        ["Code", "Name", "Reading", "Uncertainty"],
        *([*row, float(row[-1]) / 40] for row in long("{id}", "{name}", "{value}")),
    ],
    "analyses with words for results": [
        ["Sample", "Test", "Found"],
        *([it, *test] for it in IDS for test in (("DON", "<0.1"), ("Odour", "normal"))),
        *long("{id}", "{name}", "{value}"),
    ],
    "analyses under merged ids": [
        ["Sample", "Test", "Value"],
        *(row for it, a, b in ROWS for row in ([it, "Protein", a], ["", "Moisture", b])),
    ],
    "means under replicates": [
        ["Sample", "Rep", "Protein", "Moisture"],
        *(
            row
            for it, a, b in ROWS
            for row in (
                [it, 1, f"{a - 0.1:.2f}", b],
                [it, 2, f"{a + 0.1:.2f}", b],
                [it, "Mean", a, b],
                [it, "Sd", 0.14, 0],
            )
        ),
    ],
    "means in place of ids": [
        ["Sample", "Protein", "Moisture"],
        *(it for row in ROWS for it in (row, row, ["Average", *row[1:]], ["St. dev.", 0, 0])),
    ],
    "only means": [
        ["Sample", "", "Protein", "Moisture"],
        *(
            row
            for it, a, b in ROWS
            for row in ([it, "Mean", a, b], [it, "n", 3, 3], [it, "CV (%)", 1, 2])
        ),
    ],
    "blocks": [
        ["Sample", "Protein", "Moisture"],
        *ROWS[:9],
        [],
        ["Second delivery"],
        ["Moisture", "Sample", "Protein"],
        *([b, it, a] for it, a, b in ROWS[9:]),
    ],
    "blocks under other words": [
        ["Sample", "Protein", "Moisture"],
        *ROWS[:9],
        ["SAMPLE ID", "MOISTURE", "Protein (%)"],
        *([it, b, a] for it, a, b in ROWS[9:]),
    ],
    "types and roles": [
        ["Sample", "Protein", "Moisture"],
        ["string", "continuous", "continuous"],
        ["meta", "class", ""],
        *ROWS,
    ],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_plain_values(sheet, layout):
    np.testing.assert_allclose(values(sheet(LAYOUTS[layout])), LAB)


def test_a_forgotten_id_is_not_that_of_the_row_above(sheet):
    found = values(sheet([["Sample", "Protein", "Moisture"], ROWS[0], ("", 12, 15), *ROWS[2:]]))
    np.testing.assert_array_equal(found, [LAB[0], [np.nan] * 2, *LAB[2:]])


def test_a_column_of_all_results_is_no_target(sheet):
    with pytest.raises(InputError, match=r"of 24 samples have conflicting.*different analyses"):
        nirmill.train(SCANS, lab=sheet(LAYOUTS["analyses"]), targets=["Result"], **QUICK)


def test_a_protein_of_zero_was_not_measured(sheet):
    with collecting_notes() as notes:
        found = values(sheet([["Sample", "Protein", "Moisture"], ("W00", 0, 12), *ROWS[1:]]))
    np.testing.assert_array_equal(found[:, 0], [np.nan, *LAB[1:, 0]])
    assert "Left out a 'Protein' of 0, which means not measured: W00" in notes


def test_a_share_of_zero_is_a_value(sheet):
    durum = np.resize([0, 20, 40, 60, 80, 90, 100], len(IDS))
    found = values(sheet([["Sample", "Durum"], *zip(IDS, durum, strict=True)]), ["durum"])
    assert found[:, 0].tolist() == durum.tolist()


def test_fractions_do_not_pass_for_percent(sheet):
    with pytest.raises(InputError, match="holds fractions"):
        values(sheet([["Sample", "Protein", "Moisture"], *((it, a, b / 100) for it, a, b in ROWS)]))


@pytest.mark.parametrize(
    ("code", "cell", "shown"),
    [
        ("0.0%", "<v>0.178</v>", "17.8"),
        ("[Red]0.00\\ %", "<f>C2/100</f><v>1.78E-1</v>", "17.8"),
        ("0.0&quot;%&quot;", "<v>17.8</v>", "17.8"),
        ("0.0\\%", "<v>17.8</v>", "17.8"),
        ("0.000", "<v>0.178</v>", "0.178"),
    ],
)
def test_a_cell_formatted_as_percent_reads_as_it_shows(tmp_path, code, cell, shown):
    text = '<c r="{}" s="1" t="inlineStr"><is><t>{}</t></is></c>'.format
    rows = f"<row r='1'>{text('A1', 'Sample')}{text('B1', 'Moisture')}{text('C1', 'Ash')}</row>"
    rows += f'<row r="2">{text("A2", "W1")}<c r="B2" s="1">{cell}</c><c r="C2"><v>0.5</v></c></row>'
    with zipfile.ZipFile(path := write_xlsx(tmp_path / "lab.xlsx", Lab=rows), "a") as book:
        book.writestr(
            "xl/styles.xml",
            f'<styleSheet><numFmts><numFmt numFmtId="164" formatCode="{code}"/></numFmts>'
            '<cellXfs><xf numFmtId="0"/><xf numFmtId="164"/></cellXfs></styleSheet>',
        )
    assert read_table(path).columns == {"Moisture": [shown], "Ash": ["0.5"]}


def test_percent_cells_of_other_workbooks_are_scaled_or_refused(tmp_path):
    def cell(kind, value):
        return f'<table:table-cell office:{value} office:value-type="{kind}"/>'

    names = [cell("string", f'string-value="{it}"') for it in ("Sample", "Ash", "W1")]
    rows = [names[0] + names[1], names[2] + cell("percentage", 'value="0.005"')]
    table = "".join(f"<table:table-row>{it}</table:table-row>" for it in rows)
    with zipfile.ZipFile(tmp_path / "lab.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr("content.xml", f'<table:table table:name="Lab">{table}</table:table>')
    assert read_table(tmp_path / "lab.ods").columns == {"Ash": ["0.5"]}
    start, percent_format = "d0cf11e0a1b11ae1", "e000 1400 0600 0a00 0100"
    (tmp_path / "lab.xls").write_bytes(bytes.fromhex(start + percent_format))
    with pytest.raises(InputError, match="formatted as percent; save it as xlsx"):
        read_table(tmp_path / "lab.xls")


def test_a_file_without_ids_is_paired_by_row_only_when_asked(sheet):
    rows = [["Protein", "Moisture"], *LAB.tolist()]
    with pytest.raises(InputError, match="lab_by_row"):
        values(sheet(rows))
    np.testing.assert_array_equal(values(sheet(rows), lab_by_row=True), LAB)
    with pytest.raises(InputError, match="each of the 24 scans, and it has 23"):
        values(sheet(rows[:-1]), lab_by_row=True)


@pytest.mark.parametrize(
    ("header", "factor", "mark"),
    [("Protein (g/kg)", 10, "."), ("Protein (%)", 1, ","), ("Protein, %", 1, ",")],
)
def test_a_single_column_is_not_split(sheet, header, factor, mark):
    rows = [[f"{factor * it:.2f}".replace(".", mark)] for it in LAB[1:, 0]]
    found = values(sheet([[header], ["n/a"], *rows]), ["protein"], lab_by_row=True)
    np.testing.assert_allclose(found[:, 0], [np.nan, *LAB[1:, 0]])


def test_lab_values_may_be_on_another_sheet(tmp_path):
    scans = [
        ["Sample", *NM.tolist()],
        *([it, *scan] for it, scan in zip(IDS, SCANS.values, strict=True)),
    ]
    book = write_xlsx(tmp_path / "all.xlsx", X=scans, Y=[["Sample", "Protein", "Moisture"], *ROWS])
    with pytest.raises(InputError, match=r"another sheet, give lab=.*lab_sheet="):
        nirmill.train(book, targets=["protein"], **QUICK)
    np.testing.assert_array_equal(values(book, lab_sheet="Y"), LAB)
    np.testing.assert_array_equal(values(book), LAB)


def test_real_percent_cells_equal_the_real_long_export(shared):
    scans = nirmill.read(shared / "files/sheets/lims_long_scans.csv")
    files = ("lims_long.csv", "percent_cells.xlsx")
    found = [values(shared / "files/sheets" / name, scans=scans) for name in files]
    assert np.isfinite(found[0]).sum(axis=0).tolist() == [40, 40]
    np.testing.assert_allclose(*found)
