"""Layouts that need an option, and MATLAB files. Each question names an option that then works."""

import numpy as np
import pytest
from scipy.io import savemat

from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import Hints, numbers, read_spectra
from tests.support.spectra_files import grain, spa, write_xlsx

NM = np.arange(1100, 2301, 10)
SCANS = grain(NM, 24).round(6)
LAB = np.random.default_rng(1).uniform((9, 11), (15, 16), (len(SCANS), 2)).round(2)
IDS = [f"W{at:02}" for at in range(len(SCANS))]
TABLE = [
    ["sample", *NM.tolist()],
    *([it, *scan] for it, scan in zip(IDS, SCANS.tolist(), strict=True)),
]


@pytest.fixture
def read(tmp_path):
    def read(rows, **options):
        path = tmp_path / "scans.csv"
        path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
        return read_spectra([path], Hints(**options))

    return read


@pytest.fixture
def read_mat(tmp_path):
    def read(content, version="5", **options):
        savemat(tmp_path / "set.mat", content, format=version, do_compression=True)
        return read_spectra([tmp_path / "set.mat"], Hints(**options))

    return read


def assert_scans(spectra, **columns):
    assert spectra.wavelengths_nm.tolist() == NM.tolist()
    np.testing.assert_allclose(spectra.absorbance(), SCANS)
    for name, values in columns.items():
        assert numbers(spectra.columns[name], name, "").tolist() == values.tolist()


@pytest.mark.parametrize("turn", [list, lambda rows: list(zip(*rows, strict=True))])
@pytest.mark.parametrize("has_ids", [False, True])
def test_a_table_without_a_header_is_read_with_its_wavelengths(read, turn, has_ids):
    rows = turn([[it] * has_ids + scan for it, scan in zip(IDS, SCANS.tolist(), strict=True)])
    with pytest.raises(InputError, match="wavelengths"):
        read(rows)
    spectra = read(rows, wavelengths="1100-2300")
    assert_scans(spectra)
    assert list(spectra.samples) == (IDS if has_ids else [f"scans:{at + 1}" for at in range(24)])


@pytest.mark.parametrize("turn", [list, np.transpose])
def test_lab_values_after_a_spectrum_without_a_header_are_named(read, turn):
    spectra = read(turn(np.c_[SCANS, LAB]), wavelengths="1100-2300", trailing="protein,moisture")
    assert_scans(spectra, protein=LAB[:, 0], moisture=LAB[:, 1])


def test_lab_values_never_stretch_the_axis(read):
    assert_scans(read(np.c_[SCANS, LAB], wavelengths="1100-2300"))
    with pytest.raises(InputError, match=r"only 121 of its 123 columns.*trailing.*y1,y2"):
        read(np.c_[SCANS, LAB], wavelengths="1101.3-2299.4")


def test_classes_and_small_lab_values_beside_a_bare_spectrum_stay_apart(read):
    kinds = np.arange(len(SCANS)) % 3
    rows = [
        [kind, *scan, ash] for kind, scan, ash in zip(kinds, SCANS, LAB[:, 0] / 20, strict=True)
    ]
    spectra = read(rows, wavelengths="1100-2300")
    assert_scans(spectra, **{"1": kinds})
    assert len(set(spectra.samples)) == len(SCANS)
    rows = [[*scan, "abc"[kind]] for kind, scan in zip(kinds, SCANS, strict=True)]
    spectra = read(rows, wavelengths="1100-2300", trailing="grade")
    assert_scans(spectra)
    assert spectra.columns["grade"][:4] == [*"abca"]


@pytest.mark.parametrize("rows", [SCANS[:1], SCANS[:1].T])
def test_a_single_line_of_values_is_a_scan(read, rows):
    np.testing.assert_allclose(read(rows, wavelengths="1100-2300").values, SCANS[:1])


@pytest.mark.parametrize("is_titled_above", [False, True])
def test_each_scan_may_have_its_own_column_of_wavelengths(read, is_titled_above):
    header = [[cell for it in IDS for cell in ("Wavelength (nm)", it)]]
    if is_titled_above:
        header = [[cell for it in IDS for cell in (it, "")], ["Wavelength (nm)", "Abs"] * len(IDS)]
    body = [
        [cell for it in values for cell in (nm, it)] for nm, values in zip(NM, SCANS.T, strict=True)
    ]
    spectra = read(header + body)
    assert_scans(spectra)
    assert list(spectra.samples) == IDS


def test_scans_with_different_wavelength_columns_are_not_laid_on_the_first(read):
    later = grain(NM + 30, 24).round(6)
    rows = [["nm", "A", "nm", "B"], *zip(NM, SCANS[0], NM + 30, later[0], strict=True)]
    spectra = read(rows)
    assert list(spectra.samples) == ["A", "B"]
    np.testing.assert_allclose(spectra.values[1], spectra.values[0], atol=0.01)


def test_rows_of_types_and_roles_are_no_scans(read):
    types, roles = ["string", *["continuous"] * len(NM)], ["meta", *[""] * len(NM)]
    spectra = read([TABLE[0], types, roles, *TABLE[1:]])
    assert_scans(spectra)
    assert list(spectra.samples) == IDS


def test_a_second_block_is_read_by_its_own_header(read):
    rows = [[*row, value] for row, value in zip(TABLE, ["protein", *LAB[:, 0]], strict=True)]
    moved = [[row[0], row[-1], *row[1:-1]] for row in (rows[0], *rows[13:])]
    assert_scans(read(rows[:13] + moved), protein=LAB[:, 0])


@pytest.mark.parametrize("quantity", [None, "absorbance"])
def test_a_sheet_of_counts_is_never_more_scans(tmp_path, quantity):
    counts = [TABLE[0], *([f"X{at}", *it] for at, it in enumerate((4e4 * 10**-SCANS).tolist()))]
    path = write_xlsx(tmp_path / "book.xlsx", First=TABLE, Second=counts)
    with pytest.raises(InputError, match=r"not on one scale.*'First', 'Second', give .*sheet"):
        read_spectra([path], Hints(quantity=quantity))
    assert_scans(read_spectra([path], Hints(quantity=quantity, sheet="First")))


def test_a_lookup_sheet_is_no_scan(tmp_path):
    weights = [["nm", "weight"], *([it, 0.5] for it in NM.tolist())]
    path = write_xlsx(tmp_path / "book.xlsx", Scans=TABLE, Lookup=weights)
    with pytest.raises(InputError, match="'Scans', 'Lookup', give sheet="):
        read_spectra([path])
    assert_scans(read_spectra([path], Hints(sheet="Scans")))


@pytest.mark.parametrize(("first", "last"), [(740, 1070), (1550, 1950), (2000, 2450)])
def test_without_a_water_band_the_quantity_is_asked_for(read, first, last):
    nm = np.arange(first, last + 1, 5)
    rows = [nm, *10 ** -grain(nm, 6)]
    with pytest.raises(InputError, match=r"no water band.*quantity"):
        read(rows)
    np.testing.assert_allclose(read(rows, quantity="reflectance").absorbance(), grain(nm, 6))


@pytest.mark.parametrize(
    ("codec", "given", "ids"),
    [
        ("cp932", None, ["㈱試験米穀①", "新潟県産こしひかり②", "秋田県産あきたこまち③"]),
        ("cp932", "shift_jis", ["㈱①", "㈱②", "㈱③"]),
        ("cp949", None, ["똠방각하 시험용 쌀", "경기도 이천 햅쌀", "전라남도 해남 찹쌀"]),
        ("cp949", "euc-kr", ["똠1", "똠2", "똠3"]),
    ],
)
def test_windows_code_pages_keep_their_own_characters(tmp_path, codec, given, ids):
    rows = [TABLE[0], *([it, *row[1:]] for it, row in zip(ids, TABLE[1:], strict=False))]
    text = "".join(",".join(map(str, row)) + "\r\n" for row in rows)
    (tmp_path / "scans.csv").write_bytes(text.encode(codec))
    assert list(read_spectra([tmp_path / "scans.csv"], Hints(encoding=given)).samples) == ids


def test_an_automatic_title_gives_way_to_the_file_name(tmp_path):
    data = spa(grain(1e7 / np.linspace(10000, 4000, 200))[0]) + b"Bench Serial Number: AB12\r\n"
    title = b"Tue Mar 05 10:11:12 2024 (GMT+08:00)"
    (tmp_path / "T7.spa").write_bytes(data[:30] + title + data[30 + len(title) :])
    spectra = read_spectra([tmp_path / "T7.spa"])
    assert (list(spectra.samples), spectra.columns["instrument"]) == (["T7"], ["AB12"])


def test_a_nircal_project_is_told_what_it_is(tmp_path):
    (tmp_path / "a.nir").write_bytes(b"NIRCAL Project File" + bytes(500))
    with pytest.raises(InputError, match="NIRCal project; export"):
        read_spectra([tmp_path / "a.nir"])


@pytest.mark.parametrize("version", ["4", "5"])
@pytest.mark.parametrize("scans", [SCANS, SCANS.T])
def test_a_matlab_file_with_one_set_needs_no_help(read_mat, version, scans):
    spectra = read_mat({"X": scans, "wl": NM * 1.0, "y": LAB, "name": np.array(IDS)}, version)
    assert_scans(spectra, y1=LAB[:, 0], y2=LAB[:, 1])
    assert list(spectra.samples) == IDS


def test_matlab_structures_and_cells_are_opened(read_mat):
    corn = {"data": SCANS, "axisscale": np.array([[], NM], object), "id": np.array(IDS, object)}
    spectra = read_mat({"corn": corn, "protein": LAB[:, 0]})
    assert_scans(spectra, protein=LAB[:, 0])
    assert list(spectra.samples) == IDS


def test_several_sets_in_a_matlab_file_are_asked_about(read_mat):
    content = {"cal": SCANS, "val": SCANS[:9], "nm": NM, "ycal": LAB[:, 0], "yval": LAB[:9, 0]}
    with pytest.raises(InputError, match=r"cal \(24x121\), val \(9x121\).*variables.*cal,nm"):
        read_mat(content)
    assert_scans(read_mat(content, variables="cal,nm,ycal"), ycal=LAB[:, 0])
    with pytest.raises(InputError, match="'yval' has no value for each of the 24 scans"):
        read_mat(content, variables="cal,yval")
    with pytest.raises(InputError, match="its variables are"):
        read_mat(content, variables="test")


@pytest.mark.parametrize("scans", [SCANS, SCANS.T])
def test_a_matlab_file_without_an_axis_needs_wavelengths(read_mat, scans):
    with pytest.raises(InputError, match="wavelengths"):
        read_mat({"X": scans, "y": LAB[:, 0]})
    assert_scans(read_mat({"X": scans, "y": LAB[:, 0]}, wavelengths="1100-2300"), y=LAB[:, 0])


def test_matlab_files_that_cannot_be_read_say_why(tmp_path):
    savemat(path := tmp_path / "set.mat", {"X": SCANS})
    for content, cause in ((path.read_bytes()[:999], "MATLAB"), (b"MATLAB 7.3 MAT-file", "-v7")):
        path.write_bytes(content)
        with pytest.raises(InputError, match=cause):
            read_spectra([path])


@pytest.mark.parametrize(
    ("name", "options", "n_scans", "first"),
    [
        ("orange_three_row_header.csv", {}, 5, None),
        ("axis_per_scan.txt", {}, 3, None),
        ("windows_japanese.csv", {}, None, "㈱試験米穀①"),
        ("helper_sheet_with_wavelengths.xlsx", {"sheet": "Matriz"}, 4, None),
        ("Cassava HCN 161.spa", {}, 1, "Cassava HCN 161"),
    ],
)
def test_real_files(shared, name, options, n_scans, first):
    spectra = read_spectra([shared / "files/sheets" / name], Hints(**options))
    assert n_scans in (None, len(spectra))
    assert first in (None, spectra.samples[0])


@pytest.mark.parametrize(
    ("name", "first"), [("740_1070_oil", 0.23065), ("2000_2450_soil", 0.85716)]
)
def test_real_reflectance_of_a_narrow_range(shared, name, first):
    paths = [shared / "files/sheets" / f"reflectance_{name}.csv"]
    with pytest.raises(InputError, match="quantity"):
        read_spectra(paths)
    spectra = read_spectra(paths, Hints(quantity="reflectance"))
    assert spectra.absorbance()[0, 0] == pytest.approx(first, abs=1e-5)
