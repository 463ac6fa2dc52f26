import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nirmill_drivers.cells import guard, unguard
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import numbers, read_table
from tests.support.spectra_files import write_xlsx


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "lab.csv").write_text(content, encoding="utf-8")
        return read_table(tmp_path / "lab.csv")

    return read


def values(table, name):
    return numbers(table.columns[name], name, table.origin).tolist()


@pytest.mark.parametrize(
    "content",
    [
        "sample,peak,oil\n00417,2657,3.687\n00418,987.5,3.7\n",
        "Lab report\nName:;Ana\n\nSample ID;peak;oil\n00417;2657;3,687\n00418;987,5;3,7\n",
        "Probe;peak;oil\n00417;2.657;3,687\n00418;987,5;3,700\n;;\n",
        'peak,oil,Sample No.\n"2,657",3.687,00417\n987.5,3.700,00418\n',
        "id\tpeak\toil\n\t-\t-\n00417\t2 657,0\t3,687\n00418\t987,5\t3,7\nMean\t1822\t3,7\n",
        "Wiegeschein,peak,oil\n00417,2657,3.687\n00418,987.5,3.7\n",
    ],
)
def test_a_lab_sheet_reads_the_same_however_it_was_saved(read, content):
    table = read(content)
    assert table.samples == ["00417", "00418"]
    assert values(table, "peak") == [2657, 987.5]
    assert values(table, "oil") == [3.687, 3.7]


def test_a_row_of_units_joins_the_header(read):
    table = read("Sample,Protein,Peak,Site\n,%,[cP],\nW1,12.5,2657,A\n")
    assert table.columns == {"Protein (%)": ["12.5"], "Peak (cP)": ["2657"], "Site": ["A"]}


def test_duplicate_determinations_keep_their_sample_id(read):
    table = read("Lab No,Sample,protein\n71,W1,12.5\n72,W1,12.6\n73,W2,9.1\n")
    assert table.samples == ["W1", "W1", "W2"]


def test_words_above_a_repeated_header_are_not_all_taken_for_its_title(read):
    table = read("Sample,variety\nW1,Apache\nW2,Cubus\nJune\nSample,variety\nW3,Apache\n")
    assert table.samples == ["W1", "W2", "W3"]
    assert table.columns == {"variety": ["Apache", "Cubus", "Apache"]}


def test_a_workbook_keeps_its_numbers_and_joins_its_sheets(tmp_path):
    path = write_xlsx(
        tmp_path / "lab.xlsx",
        staff=[["Name", "Room"], ["Ana", 4]],
        may=[["Sample", "oil", "fat"], [240728435001, 3.687, "1,5"]],
        june=[["oil", "Sample"], [0.1 + 0.2, "00418"]],
    )
    table = read_table(path)
    assert table.samples == ["240728435001", "00418"]
    assert table.columns == {"oil": ["3.687", "0.3"], "fat": ["1.5", ""]}


@pytest.mark.parametrize("content", ["sample;peak\na;2.657\n", 'sample,peak\na,"2,657"\n'])
def test_a_number_that_could_be_a_thousand_times_larger_is_refused(read, content):
    with pytest.raises(InputError, match=r"lab\.csv: column 'peak', data row 1: .*thousands mark"):
        values(read(content), "peak")


def test_an_unquoted_decimal_comma_does_not_shift_the_columns(read):
    with pytest.raises(InputError, match="line 3: it has 4 cells, but the header has 3"):
        read("sample,protein,fat\na,12,1\nb,12,5,1\n")


def test_missing_values_are_nan():
    cells = ["", " ", "n.d.", "ND", "n/a", "NA", "-", "—", "#N/A", "not determined", "nan"]
    assert np.isnan(numbers(cells, "protein", "lab")).all()


@pytest.mark.parametrize("cell", ["<0.5", "12 %", "about 3", "inf", "1e999", "1_0", "1.2.3"])
def test_other_text_is_refused_with_its_place(cell):
    with pytest.raises(InputError, match="lab: column 'protein', data row 2"):
        numbers(["1", cell], "protein", "lab")


@given(st.text("'=+-@\t\r 1.a", max_size=6))
def test_guarded_text_cannot_run_and_comes_back_whole(text):
    assert unguard(guard(text)) == text
    assert not guard(text).lstrip().startswith(("=", "@"))
