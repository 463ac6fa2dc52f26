import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nirmill_drivers.errors import InputError, RangeError
from nirmill_drivers.spectra import AxisUnit, Quantity, Spectra, resample

R = np.array([[0.1, 0.5, 0.9]])
NM = np.array([1000.0, 1010.0, 1020.0])


@pytest.mark.parametrize(
    ("quantity", "values"),
    [
        (Quantity.ABSORBANCE, -np.log10(R)),
        (Quantity.REFLECTANCE, R),
        (Quantity.TRANSMITTANCE, R),
        (Quantity.REFLECTANCE_PERCENT, 100 * R),
        (Quantity.TRANSMITTANCE_PERCENT, 100 * R),
        (Quantity.KUBELKA_MUNK, (1 - R) ** 2 / (2 * R)),
    ],
)
def test_every_quantity_on_wavenumbers_gives_absorbance_on_ascending_nm(quantity, values):
    spectra = Spectra(values[:, ::-1], 1e7 / NM[::-1], ["a"], AxisUnit.WAVENUMBER, quantity)
    np.testing.assert_allclose(spectra.wavelengths_nm, NM)
    np.testing.assert_allclose(spectra.absorbance(), -np.log10(R))


@given(st.integers(0, 2**32 - 1))
def test_resampling_agrees_with_numpy(seed):
    rng = np.random.default_rng(seed)
    source = 1000 + np.cumsum(rng.uniform(1, 5, 50))
    target, values = np.sort(rng.uniform(source[0], source[-1], 20)), rng.random((1, 50))
    # A point within 0.02 nm of the grid takes the grid's value.
    expected = np.interp(target, source, values[0])
    np.testing.assert_allclose(resample(source, values, target)[0], expected, atol=0.02)


def test_resampling_neither_extrapolates_nor_bridges_a_hole():
    with pytest.raises(RangeError, match=r"a\.csv: the scans cover 1000-1020 nm"):
        Spectra(R, NM, ["a"], origin="a.csv").absorbance(np.array([1005.0, 1021.0]))
    holed = np.r_[1000:1020:2, 1100:1120:2].astype(float)
    with pytest.raises(RangeError, match="no points between 1018 and 1100"):
        resample(holed, np.ones((1, 20)), np.array([1010.0, 1050.0]))


def test_a_point_on_the_grid_does_not_catch_its_neighbours_nan():
    assert resample(NM, np.array([[1, np.nan, 3]]), NM[::2]).tolist() == [[1, 3]]


def test_take_keeps_ids_and_columns_with_their_scans():
    spectra = Spectra(np.r_[R, 2 * R], NM, ["a", "b"], columns={"fat": ["1", "2"]}).take([1, 0])
    assert (spectra.samples, spectra.columns) == (["b", "a"], {"fat": ["2", "1"]})
    assert spectra.values[0, 0] == 0.2


@pytest.mark.parametrize("axis", [[1, 2], [1, 2, 2], [0, 1, 2], [1, 2, np.nan]])
def test_an_impossible_axis_is_refused(axis):
    with pytest.raises(InputError):
        Spectra(R, np.array(axis, float), ["a"])
