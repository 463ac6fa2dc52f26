"""FOSS, BUCHI and InnoSpectra files, and formats that other packages add."""

import numpy as np
import pytest

from nirmill_drivers.audience import collecting_notes
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import Hints, read_each, read_spectra, registry
from tests.support.nirscan_emulator import HADAMARD, scan_file
from tests.support.spectra_files import grain, isiscan, jcamp, proximate, winisi

SCAN = [0.25, 0.5, 0.5, 0.5, 0.75, 1.0, 1.25, 0.125]
NM = np.arange(900, 1701, 10)
ABSORBANCE = grain(NM)[0]


@pytest.fixture
def read(tmp_path):
    def read(data, **hints):
        (tmp_path / "scan.bin").write_bytes(data)
        return read_spectra([tmp_path / "scan.bin"], Hints(**hints))

    return read


def test_a_winisi_file_gives_its_segments_lab_values_and_undeleted_scans(read):
    lab = {"Protein": [12.48, 1, 0], "Ash": [0, 1, 0.55]}
    scans = {"W1": SCAN, "gone": SCAN, "W3": SCAN[::-1]}
    spectra = read(winisi(scans, [(400, 2, 3), (1100, 0.5, 5)], lab, deleted=["gone"]))
    assert spectra.samples == ["W1", "W3"]
    assert spectra.axis.tolist() == [400, 402, 404, 1100, 1100.5, 1101, 1101.5, 1102]
    assert spectra.absorbance().tolist() == [SCAN, SCAN[::-1]]
    assert spectra.columns == {
        "Protein": ["12.48", ""],
        "Ash": ["", "0.55"],
        "instrument": ["5417"] * 2,
        "date": ["2026-08-03"] * 2,
    }


def test_isiscan_ids_may_be_numbers_or_hold_spaces(read):
    spectra = read(isiscan({"00417": [*SCAN, 12.5], "silo 7": [*SCAN, 0]}))
    assert (spectra.samples, spectra.columns) == (["00417", "silo 7"], {"CP": ["12.5", ""]})
    assert spectra.axis.tolist() == list(range(1092, 1108, 2))
    assert spectra.absorbance().tolist() == [SCAN, SCAN]


def test_a_lost_number_in_isiscan_text_does_not_shift_the_rest(read):
    data = isiscan({"1": [*SCAN, 12.5], "2": [*SCAN, 9]}).replace(b"0.7500000", b"", 1)
    with pytest.raises(InputError, match="'1' does not have 9 numbers"):
        read(data)


@pytest.mark.parametrize(
    ("pixels", "expected"),
    [
        ((0, 7, "0;10;994"), range(1004, 1084, 10)),
        ((0, 7, "0;2,5;997,5"), np.arange(1000, 1020, 2.5)),
        # The visible detector counts from zero and is thinned; the infrared one counts from one.
        (("10, 4", "18, 8", "0.5;2;400, 0;0;0;0;4;900"), [470, 510.5, 560, *range(920, 940, 4)]),
    ],
)
def test_a_proximate_axis_follows_its_polynomials(read, pixels, expected):
    commas = [str(value).replace(".", ",") for value in SCAN]
    spectra = read(proximate(("W1", "12,5", *pixels, commas), ("W2", 0, *pixels, commas)))
    assert spectra.axis.tolist() == list(expected)
    assert (spectra.samples, spectra.values.tolist()) == (["W1", "W2"], [SCAN, SCAN])
    assert spectra.columns["Protein"] == ["12.5", ""]
    assert spectra.columns["instrument"] == ["1100023"] * 2


def test_a_proximate_lab_value_may_be_marked_as_missing(read):
    spectra = read(proximate(*((it, it, 0, 7, "0;10;994", SCAN) for it in ("n.d.", "12.5"))))
    assert spectra.columns["Protein"] == ["", "12.5"]


def test_each_proximate_row_keeps_its_own_axis(tmp_path):
    rows = [(name, 1, 0, 7, f"0;10;{start}", SCAN) for name, start in (("a", 994), ("b", 990))]
    (tmp_path / "two.tsv").write_bytes(proximate(*rows))
    assert [(it.samples, it.axis[0]) for it in read_each([tmp_path])] == [
        (["a"], 1004),
        (["b"], 1000),
    ]


def test_foss_jcamp_has_an_open_link_block_and_bare_lab_values(read):
    lab = b"##CONCENTRATIONS= (NCU)\n<Protein>,12,48,<%>\n<Ash, dry>,0.00,<%>\n##XYDATA"
    blocks = (jcamp("1100 25 50 75", 3, title).replace(b"##XYDATA", lab) for title in "12")
    spectra = read(b"#JCAMP_DX= 4.24\n##DATA TYPE= LINK\n##BLOCKS= 2\n" + b"".join(blocks))
    assert spectra.samples == ["1", "2"]
    assert spectra.columns == {"Protein": ["12.48"] * 2, "Ash, dry": [""] * 2}


@pytest.mark.parametrize(
    ("table", "form"),
    [
        ("1100,0 25,5 50,0\n1200,0 75,25", "XYDATA=(X++(Y..Y))"),
        ("1100,0, 25,5; 1150,0, 50,0\n1200,0, 75,25", "XYPOINTS=(XY..XY)"),
    ],
)
def test_jcamp_with_decimal_commas(read, table, form):
    spectra = read(jcamp(table, 3, form=form))
    np.testing.assert_allclose(
        [spectra.axis, *spectra.values], [[1100, 1150, 1200], [0.255, 0.5, 0.7525]]
    )


def export(heading, *columns, status="0x00000000"):
    head = "***Scan Config Information***,,,\nSerial Number:,C36R011,(N/A),\n"
    head += f",,Error status:,{status}\n***Scan Data***,,,\nWavelength (nm),{heading}\n"
    rows = "".join(",".join(map(str, row)) + "\n" for row in zip(NM, *columns, strict=True))
    return (head + rows).encode("utf-8-sig")


def full_export(**options):
    heading = "Absorbance (AU),Reference Signal (unitless),Sample Signal (unitless)"
    lamp = b"\n***Lamp Ramp Up ADC***\nTimestamp(ms),ADC0,ADC1,ADC2,ADC3\n200,2000,2100,1900,2050\n"
    return export(heading, ABSORBANCE, NM * 90, NM * 40, **options) + lamp


JDX = (
    "##TITLE=Column 1\n##JCAMP-DX=4.24\n##Method:,Column 1,User Reference\n"
    f"##Serial Number:,C36R011,C36R011\n##NPOINTS={len(NM)}\n##XUNITS=Wavelength(nm)\n"
    "##YUNITS=Absorbance(AU)\n##PEAK TABLE=X+(Y..Y)\n"
    + "".join(f"{nm},{value}\n" for nm, value in zip(NM, ABSORBANCE, strict=True))
    + "##END=\n"
).encode("utf-8-sig")
HADAMARD_DAT = scan_file([1] * 32, [(HADAMARD, 6, 900, 1700, 32, 0)]) * 2


@pytest.mark.parametrize("data", [full_export(), JDX], ids=["csv", "jdx"])
def test_an_innospectra_export_is_one_scan_named_after_its_file(read, data):
    spectra = read(data)
    assert (spectra.samples, spectra.columns) == (["scan"], {"instrument": ["C36R011"]})
    np.testing.assert_array_equal(spectra.absorbance(), [ABSORBANCE])


def test_a_scan_saved_in_many_forms_counts_once(tmp_path):
    reflectance = export("Reflectance (unitless)", 10**-ABSORBANCE)
    files = {
        "W1_20260803_140509.csv": full_export(),
        "W1_20260803_140509.dat": HADAMARD_DAT,
        "W1_20260803_140509_a.csv": export("Absorbance (AU)", ABSORBANCE),
        "W1_20260803_140509_r.csv": reflectance,
        "W1_20260803_140509_i.csv": export("Sample Signal (unitless)", NM * 40),
        "W1_a_20260803_140509.jdx": JDX,
        "W2.dat": HADAMARD_DAT,
        "W2_r.csv": reflectance,
        "W3.dat": HADAMARD_DAT,
        "W4.csv": full_export(),
        "W4_a.csv": full_export(),
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    with collecting_notes() as notes:
        spectra = read_spectra([tmp_path])
    assert spectra.samples == ["W1_20260803_140509", "W2_r", "W4", "W4_a"]
    np.testing.assert_allclose(spectra.absorbance(), [ABSORBANCE] * 4)
    assert "W3.dat: this is a Hadamard scan" in notes[0]


@pytest.mark.parametrize(
    ("name", "data"),
    [("W2.csv", full_export(status="0x00001000")), ("W2_Error_Detected.jdx", JDX)],
    ids=["status", "name"],
)
def test_a_flagged_scan_has_no_values(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError, match="the instrument flagged it"):
        read_spectra([tmp_path])
    (tmp_path / "W1.csv").write_bytes(full_export(status="0x00000004"))
    assert np.isfinite(read_spectra([tmp_path]).values).mean(axis=1).tolist() == [1, 0]


PLUG_IN = """
import numpy as np
from nirmill_drivers.formats import Block, Format

def read(source):
    with source.parsing("Acme"):
        axis, values = np.frombuffer(source.data, "<f8", offset=4).reshape(2, -1)
    yield Block(values[None], axis, source.sample_ids([""]))

ACME = Format(read, signature=b"ACME", suffixes="acme")
"""


def test_another_package_adds_a_format(tmp_path, monkeypatch, request):
    site, scans = tmp_path / "site", tmp_path / "scans"
    for folder in (site / "acme-1.dist-info", scans):
        folder.mkdir(parents=True)
    (site / "acme_format.py").write_text(PLUG_IN)
    (site / "acme-1.dist-info/METADATA").write_text("Name: acme\nVersion: 1\n")
    (site / "acme-1.dist-info/entry_points.txt").write_text(
        "[nirmill.formats]\nacme = acme_format:ACME\n"
    )
    (scans / "bag.acme").write_bytes(b"ACME" + np.array([NM, 10**-ABSORBANCE]).tobytes())
    monkeypatch.syspath_prepend(site)
    registry.formats.cache_clear()
    request.addfinalizer(registry.formats.cache_clear)
    spectra = read_spectra([scans])
    assert spectra.samples == ["bag"]
    np.testing.assert_allclose(spectra.absorbance(), [ABSORBANCE])


def test_a_jcamp_unit_that_names_two_quantities_leaves_it_to_the_bands(read):
    table = "\n".join(f"{nm} {100 * value:.4f}" for nm, value in zip(NM, ABSORBANCE, strict=True))
    both = jcamp(table, len(NM), y_units="TRANSMITTANCE\\REFLECTANCE", form="XYPOINTS=(XY..XY)")
    np.testing.assert_allclose(read(both).values[0], ABSORBANCE)
