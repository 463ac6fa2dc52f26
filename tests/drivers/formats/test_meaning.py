"""Percent is never taken for absorbance, nor cm-1 for nm."""

import numpy as np
import pytest

from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import Hints, read_spectra
from nirmill_drivers.spectra import AxisUnit, Quantity
from tests.support.cli import nirmill, refused, rows

NM, WAVENUMBER = AxisUnit
ABSORBANCE, REFLECTANCE, PERCENT, TRANSMITTANCE, TRANSMITTANCE_PERCENT, _ = Quantity
NIR_NM = np.arange(1100, 2500, 50)
NIR_WAVENUMBERS = np.arange(10000, 3600, -200)


@pytest.fixture
def table(tmp_path):
    def write(low=0.2, high=0.8, axis=NIR_NM, above="", suffix="", sample="a"):
        header = ",".join(f"{point}{suffix}" for point in axis)
        values = ",".join(map(str, np.linspace(low, high, len(axis))))
        path = tmp_path / "scans.csv"
        path.write_text(f"{above}sample,{header}\n{sample},{values}\n", encoding="utf-8")
        return path

    return write


@pytest.mark.parametrize(
    ("low", "high", "stated", "hints", "expected"),
    [
        (0.2, 0.8, "", Hints(), ABSORBANCE),
        (-1.2, 5.5, "", Hints(), ABSORBANCE),
        (11, 68, "", Hints(), PERCENT),
        (11, 68, "", Hints(usual_quantity=ABSORBANCE), PERCENT),
        (11, 68, "", Hints(usual_quantity=REFLECTANCE), PERCENT),
        (11, 68, "", Hints(quantity=REFLECTANCE), PERCENT),
        (11, 68, "Transmittance", Hints(), TRANSMITTANCE_PERCENT),
        (11, 68, "Absorbance", Hints(quantity=PERCENT), PERCENT),
        (4, 8, "", Hints(usual_quantity=PERCENT), PERCENT),
        (0.2, 0.8, "Transmittance", Hints(), TRANSMITTANCE),
        (0.2, 0.8, "", Hints(quantity=REFLECTANCE), REFLECTANCE),
        (0.2, 0.8, "", Hints(usual_quantity=REFLECTANCE), REFLECTANCE),
        (0.2, 0.8, "", Hints(usual_quantity=PERCENT), ABSORBANCE),
        (0.2, 2.8, "", Hints(usual_quantity=REFLECTANCE), ABSORBANCE),
        (0.2, 0.8, "log(1/R)", Hints(REFLECTANCE, usual_quantity=REFLECTANCE), ABSORBANCE),
    ],
)
def test_quantity(table, low, high, stated, hints, expected):
    path = table(low, high, above=f"Y units:,{stated}\n")
    assert read_spectra([path], hints).quantity is expected


@pytest.mark.parametrize(
    ("low", "high", "stated", "usual"),
    [
        (4, 8, "", None),
        (900, 40000, "", ABSORBANCE),
        (11, 68, "Absorbance", None),
        (0.01, 0.3, "", TRANSMITTANCE_PERCENT),
    ],
)
def test_an_ambiguous_quantity_asks_for_the_flag(table, low, high, stated, usual):
    with pytest.raises(InputError, match="with quantity="):
        read_spectra([table(low, high, above=f"Y units:,{stated}\n")], Hints(usual_quantity=usual))


@pytest.mark.parametrize(
    ("axis", "suffix", "hints", "expected"),
    [
        (NIR_NM, "", Hints(usual_unit=WAVENUMBER), NM),
        (NIR_WAVENUMBERS, "", Hints(usual_unit=NM), WAVENUMBER),
        (1e7 / NIR_NM, "", Hints(), WAVENUMBER),
        (np.arange(400, 4000, 100), "", Hints(), WAVENUMBER),
        (1e7 / np.arange(400, 4000, 100), "", Hints(usual_unit=WAVENUMBER), NM),
        (NIR_NM, "", Hints(axis=WAVENUMBER), WAVENUMBER),
        (NIR_NM, " cm-1", Hints(), WAVENUMBER),
        (NIR_NM, " cm⁻¹", Hints(), WAVENUMBER),
        (NIR_WAVENUMBERS, "nm", Hints(), NM),
    ],
)
def test_unit(table, axis, suffix, hints, expected):
    assert read_spectra([table(axis=axis, suffix=suffix)], hints).unit is expected


def test_an_ambiguous_axis_asks_for_the_flag(table):
    path = table(axis=np.arange(600, 3300, 100))
    assert "--axis" in refused("convert", path)
    assert "600" in rows(nirmill("convert", path, "--axis", "nm"))[0]


def test_converted_output_is_absorbance_in_nm_to_any_model(table, tmp_path):
    path = table(0.2, 0.8, NIR_WAVENUMBERS, sample="=1+1")
    converted = tmp_path / "converted.csv"
    converted.write_text(nirmill("convert", path, "--quantity", "reflectance").stdout)
    header, row = converted.read_text().splitlines()
    assert header.startswith("sample,quantity,1000,")
    assert row.startswith("'=1+1,absorbance,")
    again = read_spectra([converted], Hints(usual_quantity=REFLECTANCE, usual_unit=WAVENUMBER))
    assert (again.samples, again.columns) == (["=1+1"], {})
    np.testing.assert_allclose(again.wavelengths_nm, 1e7 / NIR_WAVENUMBERS)
    reflectance = np.linspace(0.2, 0.8, len(NIR_WAVENUMBERS))
    np.testing.assert_allclose(again.absorbance()[0], np.log10(1 / reflectance))


def test_a_quantity_column_of_tonnes_is_just_a_column(tmp_path):
    (tmp_path / "t.csv").write_text("sample,quantity,1100,1102,1104\na,25 t,.1,.2,.3\n")
    assert read_spectra([tmp_path / "t.csv"]).columns == {"quantity": ["25 t"]}
