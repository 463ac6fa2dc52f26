"""A guess that could change a number or an id is right, or it becomes a question."""

import csv

import numpy as np
import pytest

from nirmill_drivers.audience import collecting_notes
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import Hints, read_spectra
from nirmill_drivers.formats.meaning.quantity import Shape, shapes
from nirmill_drivers.spectra import Quantity
from tests.support.spectra_files import grain, write_xlsx

NM = list(range(950, 1651, 10))
A = grain(NM, 12)
R = 10**-A
IDS = [f"W1-{row:03}" for row in range(len(A))]
PROTEIN = [f"{9.25 + row / 2}" for row in range(len(A))]
RAW = 30000 * R + 900


def table(values=A, axis=NM, **columns):
    columns = columns or {"sample": IDS}
    rows = zip(*columns.values(), np.asarray(values).tolist(), strict=True)
    names = [name.replace("_", " ").strip() for name in columns]
    return [[*names, *axis], *([*cells, *scan] for *cells, scan in rows)]


def turned(rows):
    return list(zip(*rows, strict=True))


@pytest.fixture
def read(tmp_path):
    def read(rows, saved_as="utf-8", **hints):
        with (tmp_path / "t.csv").open("w", newline="", encoding=saved_as) as file:
            csv.writer(file).writerows(rows)
        return read_spectra([tmp_path / "t.csv"], Hints(**hints))

    return read


def assert_right(spectra, samples=IDS):
    assert list(spectra.samples) == samples
    np.testing.assert_allclose(spectra.wavelengths_nm, NM)
    np.testing.assert_allclose(spectra.absorbance(), A, atol=1e-9)


def test_one_line_says_what_was_inferred(read):
    with collecting_notes() as notes:
        read(table(R, Lot=IDS))
    (line,) = notes
    assert line.endswith("ids from column 'Lot'; 950-1650 nm; reflectance (its bands are dips).")


@pytest.mark.parametrize("flip", [list, turned])
@pytest.mark.parametrize("samples", [IDS, [str(26001 + row) for row in range(len(A))]])
@pytest.mark.parametrize(("pattern", "first"), [("{}", 0), ("wl{}", 1), ("V{}", 120), ("{}", 300)])
def test_channel_numbers_need_the_range(read, flip, samples, pattern, first):
    rows = flip(table(A, [pattern.format(first + at) for at in range(len(NM))], sample=samples))
    with pytest.raises(InputError, match=r"channel numbers.*wavelengths='1100-2300'"):
        read(rows)
    assert_right(read(rows, wavelengths="950-1650"), samples)


def test_channels_may_run_down_in_wavenumbers(read):
    spectra = read(table(A, range(len(NM))), wavelengths="10000-3000", quantity="absorbance")
    assert (spectra.unit, spectra.axis[1]) == ("cm-1", 9900)


def test_a_range_never_relabels_real_wavelengths(read):
    with pytest.raises(InputError, match="its own wavelengths, 950 to 1650"):
        read(table(), wavelengths="1100-2300")


COUNTER = [str(row) for row in range(len(A))]
VARIETY = [f"Variety {row % 3}" for row in range(len(A))]
PAIRED = [f"W{row // 2}" for row in range(len(A))]
PAIRED_PROTEIN = [f"{9.25 + row // 2}" for row in range(len(A))]
DATES = [f"2026-08-{row + 1:02}" for row in range(len(A))]
WHEAT = ["Wheat"] * len(A)
NUMBERED = [f"t:{row + 1}" for row in range(len(A))]
ID_CASES = {
    "variety": ({"Variety": VARIETY, "Lot": IDS}, IDS),
    "date": ({"Tag": DATES, "Wiegeschein": IDS}, IDS),
    "batch": ({"Variety": VARIETY, "Batch": COUNTER[::-1]}, COUNTER[::-1]),
    "row index": ({"_": COUNTER, "Lot_code": IDS}, IDS),
    "shuffled row index": ({"Unnamed:_0": COUNTER[::-1], "Code": IDS}, IDS),
    "counter called ID": ({"ID": COUNTER, "Kennung": IDS}, IDS),
    "product under Sample": ({"Sample": WHEAT, "Sample_ID": IDS}, IDS),
    "product under our header": ({"sample": WHEAT, "lot": IDS, "protein": PROTEIN}, IDS),
    "product code": ({"Product_code": ["W550"] * 12, "Ticket": IDS}, IDS),
    "unknown headers": ({"Feld": VARIETY, "Wiegeschein": IDS, "protein": PROTEIN}, IDS),
    "repeats": ({"Sample": PAIRED, "ID": IDS, "protein": PAIRED_PROTEIN}, PAIRED),
    "repeats under our header": ({"sample": PAIRED, "id": IDS}, PAIRED),
    "repeats with file names": ({"File": IDS, "Sample_Name": PAIRED}, PAIRED),
    "only classes": ({"Variety": VARIETY, "protein": PROTEIN}, NUMBERED),
}


@pytest.mark.parametrize(("columns", "expected"), ID_CASES.values(), ids=ID_CASES)
def test_the_id_column_is_the_one_that_names_samples(read, columns, expected):
    assert list(read(table(**columns)).samples) == expected


@pytest.mark.parametrize(
    "columns", [{"Sample": PAIRED, "Lot": IDS}, {"Feld": VARIETY, "protein": PROTEIN}]
)
def test_an_unclear_id_column_is_a_question(read, columns):
    with pytest.raises(InputError, match=r"unclear which column.*id_column="):
        read(table(**columns))
    name, cells = next(iter(columns.items()))
    assert list(read(table(**columns), id_column=name.lower()).samples) == cells
    assert list(read(table(**columns), id_column="none").samples) == NUMBERED
    with pytest.raises(InputError, match="names none of its columns"):
        read(table(**columns), id_column="Silo")


@pytest.mark.parametrize("flip", [list, turned])
@pytest.mark.parametrize("values", [A, 100 * R], ids=["absorbance", "percent"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([250, 500], []),
        ([], [2024, 2025]),
        ([180, 250, 500, 710, 1000], []),
        ([], range(2015, 2027)),
    ],
)
def test_numeric_lab_headers_stay_out_of_the_axis(read, flip, values, before, after):
    lab = np.full((len(A), len(before) + len(after)), 412.5)
    matrix = np.hstack([lab[:, : len(before)], values, lab[:, len(before) :]])
    spectra = read(flip(table(matrix, [*before, *NM, *after])))
    assert_right(spectra)
    assert spectra.columns == {str(name): ["412.5"] * len(A) for name in (*before, *after)}


def test_lab_values_that_look_like_absorbance_are_a_question(read):
    rows = table(np.hstack([A[:, :1], A]), [500, *NM])
    with pytest.raises(InputError, match=r"'500' stand apart.*wavelengths='950-1650'"):
        read(rows)
    assert_right(read(rows, wavelengths="950-1650"))
    assert read(rows, wavelengths="500-1650").axis[0] == 500


def test_gaps_in_a_real_axis_are_kept(read):
    kept = [*range(20), 30, 31, *range(45, 71)]
    assert read(table(A[:, kept], np.take(NM, kept))).axis.tolist() == np.take(NM, kept).tolist()


HEADER, *SCANS = table()
WAVENUMBERS = ["cm-1", *(round(1e7 / nm, 1) for nm in NM)]
DARK = ["Dark", *[900.0] * len(NM)]
RAW_ROWS = table(RAW)[1:]
EXTRAS = {
    "second axis": [HEADER, WAVENUMBERS, *SCANS],
    "channel numbers below": [HEADER, ["", *range(len(NM))], *SCANS],
    "channel numbers above": [["sample", *range(len(NM))], ["nm", *NM], *SCANS],
    "dashes": [HEADER, ["", *"-" * len(NM)], *SCANS],
    "dark and white rows": [HEADER, DARK, ["White ref", *[1.0] * len(NM)], *SCANS],
    "blocks": [["Absorbance"], *table(), [], ["Raw signal"], HEADER, *RAW_ROWS],
    "titles in the corner": [["Absorbance", *NM], *SCANS, ["Raw", *NM], *RAW_ROWS],
    "column of kinds": table(
        [*RAW, *A, *R],
        sample=IDS * 3,
        Type=np.repeat(["Intensity", "Absorbance", "Reflectance"], 12),
    ),
    "side by side": table(
        np.hstack([RAW, A]), [f"{kind}_{nm}" for kind in ("Signal", "Abs") for nm in NM]
    ),
    "alternating": table(
        np.dstack([RAW, R]).reshape(len(A), -1),
        [f"{nm}_{kind}" for nm in NM for kind in ("Counts", "Reflectance")],
    ),
    "second axis column": turned([HEADER, WAVENUMBERS, *SCANS]),
    "pixel column": turned([["Pixel", *range(len(NM))], ["Wavelength", *NM], *SCANS]),
    "types row": [HEADER, ["text", *["float"] * len(NM)], *SCANS],
    "column of remarks": turned([HEADER, *SCANS, ["Note", *["checked"] * len(NM)]]),
    "dark column": turned([HEADER, DARK, *SCANS]),
    "units under a word": [HEADER, ["text", *["log(1/R)"] * len(NM)], *SCANS],
    "column of units": turned([HEADER, ["Unit", *["nm"] * len(NM)], *SCANS]),
    "white tile": [HEADER, ["99% Spectralon", *[0.99] * len(NM)], *SCANS],
    "statistics": [HEADER, *SCANS, ["Mean", *A.mean(0)], ["Max", *A.max(0)], ["SD", *A.std(0)]],
    "column of means": turned([HEADER, *SCANS, ["Mean", *A.mean(0)]]),
}


@pytest.mark.parametrize("rows", EXTRAS.values(), ids=EXTRAS)
def test_what_is_saved_beside_the_scans_is_no_scan(read, rows):
    assert_right(read(rows))


def test_a_few_numbered_samples_are_no_axis(read):
    rows = turned([*table(A[:3], sample=["W-417", "W-418", "W-419"])[1:], ["nm", *NM]])
    with pytest.raises(InputError, match="no spectra were found"):
        read(rows)


@pytest.mark.parametrize("flip", [list, turned])
@pytest.mark.parametrize("pattern", ["L{}", "{}"])
def test_evenly_spaced_lot_numbers_are_no_axis(read, flip, pattern):
    lots = [pattern.format(2600 + 7 * row) for row in range(len(A))]
    assert_right(read(flip(table(sample=lots))), lots)
    with pytest.raises(InputError, match="no spectra were found"):
        read(table(axis=[nm / 1000 for nm in NM], sample=lots))


@pytest.mark.parametrize("pattern", ["{}", "Channel({})"])
def test_channel_numbers_may_skip(read, pattern):
    rows = table(axis=[pattern.format(10 * at) for at in range(len(NM))])
    with pytest.raises(InputError, match="channel numbers"):
        read(rows)
    assert_right(read(rows, wavelengths="950-1650"))


def test_serial_numbers_under_any_header_come_before_a_variety_or_a_row_index(read):
    tickets = [str(26001 + 3 * row) for row in range(len(A))]
    for other in ({"Variety": ["Apache", "Cubus"] * 6}, {"No": range(len(A))}):
        assert_right(read(table(**other, Wiegeschein=tickets, protein=PROTEIN)), tickets)


def test_a_repeating_sample_column_needs_lab_values_that_agree(read):
    hybrids = ["DKC 3939", "P9241"] * 6
    with pytest.raises(InputError, match="id_column="):
        read(table(Sample=hybrids, Ref=IDS, protein=PROTEIN))
    assert_right(read(table(Sample=hybrids, Ref=IDS, temperature=PROTEIN)), hybrids)


@pytest.mark.parametrize("scale", [1, 30000])
@pytest.mark.parametrize("name", ["Sample", "W1"])
def test_a_signal_that_was_not_divided_by_its_reference_is_no_reflectance(read, scale, name):
    dark, lamp = np.full(len(NM), 0.03), np.linspace(0.8, 0.4, len(NM))
    signals = scale * np.array([dark + lamp * R[0], dark, dark + lamp])
    rows = table(signals, Wavelength=[name, "Dark", "Reference"])
    with pytest.raises(InputError, match="only raw signal"):
        read(turned(rows))
    np.testing.assert_array_equal(read(turned([*rows, ["Absorbance", *A[0]]])).values, A[:1])


def test_a_sample_may_be_called_white(read):
    samples = ["White", "Dark", "Reference", *IDS[3:]]
    assert_right(read(table(sample=samples)), samples)


@pytest.mark.parametrize("names", [["Ref", "Abs 1"], ["Reference", "Blank"]])
def test_odd_names_do_not_cost_the_other_scans(read, names):
    values = np.vstack([1.2 * A[0], 0.001 * A[0], A[2:]])
    assert set(read(table(values, sample=[*names, *IDS[2:]])).samples) >= set(IDS[2:])


def test_raw_signal_alone_is_refused(read):
    rows = [["Wavelength", *NM], ["Radiance (Ref.)", *[0.9] * len(NM)], ["Radiance", *R[0]]]
    with pytest.raises(InputError, match="only raw signal"):
        read(turned(rows))


@pytest.mark.parametrize(
    "rows",
    [
        table(R),
        table(100 * R),
        table(R, [f"{nm}_Reflectance" for nm in NM]),
        table(100 * R, [f"{nm} nm %R" for nm in NM]),
        table(A, [f"log(1/R) {nm}" for nm in NM]),
        table(R, sample=IDS, Mode=["Reflectance"] * 12),
        # The mode says how the instrument looked at the sample, not what was saved.
        table(A, sample=IDS, Mode=["Reflectance"] * 12),
    ],
)
def test_reflectance_is_told_from_absorbance(read, rows):
    assert_right(read(rows))


def test_a_sheets_name_decides_where_the_bands_cannot(tmp_path):
    path = write_xlsx(tmp_path / "b.xlsx", Reflectance=table(R[:, :5], NM[:5]), Dark=table(RAW))
    assert read_spectra([path]).quantity == "reflectance"
    write_xlsx(path, one=table(100 * R), two=table(R))
    assert read_spectra([path], Hints(sheet="Two")).quantity == "reflectance"


SHORT = np.arange(1350, 1651, 5)
QUESTIONS = {
    "one band": (table(10 ** -grain(SHORT, 12), SHORT), {}),
    "against the header": (table(R, [f"Abs {nm}" for nm in NM]), {}),
    "against the model": (table(R), {"usual_quantity": Quantity.ABSORBANCE}),
    "some of each": (table([*R[:6], *A[6:]]), {}),
    "one absorbance among reflectance": (table([*R[:11], A[11]]), {}),
    "too coarse for bands": (table(R[:, 5:55:6], NM[5:55:6]), {}),
    "a few percent": (table(5 * R), {}),
}


@pytest.mark.parametrize(("rows", "hints"), QUESTIONS.values(), ids=QUESTIONS)
def test_an_unclear_quantity_is_a_question(read, rows, hints):
    with pytest.raises(InputError, match="with quantity="):
        read(rows, **hints)
    assert read(rows, **hints, quantity="transmittance").quantity.startswith("transmittance")


@pytest.mark.parametrize("quantity", [None, "reflectance", "reflectance-percent"])
@pytest.mark.parametrize(
    "values", [[*R[:11], 100 * R[11]], [R[0], *100 * R[1:]], [*A[:11], RAW[0]]]
)
def test_scans_on_different_scales_are_refused(read, values, quantity):
    with pytest.raises(InputError, match="not on one scale"):
        read(table(values), quantity=quantity)


def test_points_where_detectors_overlap_are_averaged(read):
    values = np.hstack(
        [A[:, :31] - 0.01 * (np.arange(31) > 27), A[:, 28:] + 0.01 * (np.arange(43) < 3)]
    )
    assert_right(read(table(values, [*NM[:31], *NM[28:]])))
    assert_right(read(turned(table(np.hstack([A[:, :31], A[:, 30:]]), [*NM[:31], *NM[30:]]))))
    with pytest.raises(InputError, match=r"twice|no spectra"):
        read(table(np.hstack([A, A]), NM * 2))


@pytest.mark.parametrize("cut", [4, 50])
def test_one_short_scan_does_not_narrow_the_others(tmp_path, cut):
    for name, rows in {"a": table(A[:1, cut:], NM[cut:], sample=["x"]), "b": table()}.items():
        (tmp_path / f"{name}.csv").write_text("".join(f"{','.join(map(str, r))}\n" for r in rows))
    with collecting_notes() as notes:
        spectra = read_spectra([tmp_path], Hints(Quantity.ABSORBANCE))
    assert_right(spectra.take(range(1, 13)))
    np.testing.assert_array_equal(spectra.values[0], [*[np.nan] * cut, *A[0, cut:]])
    assert "Too short" in notes[-1]


@pytest.mark.parametrize(
    ("name", "encoding"), [("Blé", "cp1252"), ("Пшеница", "cp1251"), ("小麦样品", "gbk")]
)
def test_a_code_page_is_found_or_given(read, name, encoding):
    samples = [f"{name} {row}" for row in range(len(A))]
    for hint in (None, encoding):
        assert_right(read(table(sample=samples), saved_as=encoding, encoding=hint), samples)
    assert read(table(sample=samples), saved_as=encoding, encoding="cp850").samples != samples


def test_noise_shows_no_bands():
    noise = np.random.default_rng(0).uniform(0.1, 0.9, (2000, len(NM)))
    assert (np.abs(shapes(np.array(NM, float), noise)) < Shape.PEAKS).all()


def test_no_real_scan_is_plainly_the_opposite_of_what_it_is(shared):
    for path in (shared / "data").glob("*/*.csv"):
        if path.name != "harvests.csv":
            spectra = read_spectra([path])
            for low, high in ((0, 3000), (900, 1700), (1350, 2500), (1750, 2150)):
                inside = (spectra.wavelengths_nm >= low) & (spectra.wavelengths_nm <= high)
                nm, absorbance = spectra.wavelengths_nm[inside], spectra.absorbance()[:, inside]
                assert Shape.DIPS not in shapes(nm, absorbance), (path, low)
                assert Shape.PEAKS not in shapes(nm, 10**-absorbance), (path, low)
