"""Joining the lab's spreadsheet to scans."""

from dataclasses import replace

import numpy as np
import pytest

from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import read_table
from nirmill_training.data.dataset import product_scans
from nirmill_training.data.lab_values import LabSource
from tests.support.models import mixtures, with_columns

NAN = np.nan


def scans(*samples, **columns):
    return with_columns(replace(mixtures(len(samples)), samples=samples, columns={}), **columns)


@pytest.fixture
def joined(tmp_path):
    def run(spectra, text, basis=None, name="protein", **source):
        (tmp_path / "lab.csv").write_text(text)
        return LabSource(read_table(tmp_path / "lab.csv"), **source).values(
            spectra, [name], [basis]
        )[:, 0]

    return run


def test_ids_are_text_and_every_odd_row_is_listed(joined, capsys):
    text = (
        "Sample ID;Protein\n00417;11,5\n417;9,1\ntwice;12\ntwice;12\nclash;10\nclash;13\nlost;8\n"
    )
    values = joined(scans("00417", "00417", "twice", "clash", "new"), text)
    np.testing.assert_array_equal(values, [11.5, 11.5, 12, NAN, NAN])
    listed = [line.rpartition(": ")[2] for line in capsys.readouterr().err.splitlines()]
    assert listed == ["417, lost", "new", "twice", "clash"]


def test_scans_with_their_own_values_keep_them(joined):
    values = joined(scans("old", "new", protein=[9, ""]), "sample,protein\nnew,12\n")
    np.testing.assert_array_equal(values, [9, 12])


@pytest.mark.parametrize(
    ("columns", "header", "first", "second"),
    [
        ({"site": ["north-mill", "south-mill"]}, "Site", "North Mill", "South Mill"),
        (
            {"time": ["2025-12-30T10:00:00Z", "2026-12-28T10:00:00Z"]},
            "date",
            "2026-01-03",
            "2026-12-29",
        ),
        (
            {"time": ["2025-08-01T10:00:00Z", "2026-08-01T10:00:00Z"]},
            "date",
            "03.08.2025",
            "03.08.2026",
        ),
    ],
)
def test_a_reused_id_is_refused_until_site_or_date_settles_it(
    joined, columns, header, first, second
):
    settled = f"sample,{header},protein\n7,{second},13\n7,{first},11\n"
    np.testing.assert_array_equal(joined(scans("7", "7", **columns), settled), [11, 13])
    for spectra, text in (
        (scans("7", "7", **columns), "sample,protein\n7,11\n"),
        (scans("7"), settled),
    ):
        with pytest.raises(InputError, match="more than one site or in more than one year"):
            joined(spectra, text)


@pytest.mark.parametrize(
    "dates", [("2025-08-02", "2026-08-02"), ("2/8/25", "2-Aug-26"), ("45871", "46236.5")]
)
def test_last_years_lab_row_is_not_this_years_sample(joined, dates):
    this_year = scans("7", "8", time=["2026-08-01T10:00:00Z"] * 2)
    values = joined(this_year, "sample,date,protein\n7,{},11\n8,{},12\n".format(*dates))
    np.testing.assert_array_equal(values, [NAN, 12])


def test_lost_leading_zeros_are_suspected(joined):
    with pytest.raises(InputError, match="lost leading zeros"):
        joined(scans("00417"), "sample,protein\n417,11\n")


def test_values_are_brought_to_the_moisture_basis(joined):
    text = "sample,protein,water\na,10,15\nb,10,\n"
    np.testing.assert_allclose(
        joined(scans("a", "b"), text, 12, lab_moisture="water"), [10 * 88 / 85, NAN]
    )
    np.testing.assert_allclose(joined(scans("a"), text, 0, lab_moisture="14"), [10 / 0.86])


def test_predictions_are_never_lab_values(joined):
    export = scans("a", protein_nir=[12])
    with pytest.raises(InputError, match="holds the station's predictions"):
        LabSource().values(export, ["protein"], [None])
    with pytest.raises(InputError, match="own predictions"):
        LabSource().values(export, ["protein_nir"], [None])
    with pytest.raises(InputError, match="own predictions"):
        joined(export, "sample,status,protein,protein_low,protein_high\na,ok,12,11,13\n")


def test_invalid_and_check_scans_are_left_out_and_products_never_mix():
    export = scans(
        *"abcd",
        status=["outlier", "invalid", "ok", "ok"],
        kind=["sample", "sample", "check", "sample"],
        product=["wheat", "wheat", "wheat", "rice"],
    )
    assert product_scans(export, "wheat").samples == ["a"]
    with pytest.raises(InputError, match="rice, wheat; choose one with --product"):
        product_scans(export, None)


def test_only_the_lab_files_values_are_converted(joined):
    text = "sample,protein,water\nnew,10,0\n"
    values = joined(scans("old", "new", protein=[9, ""]), text, 12, lab_moisture="water")
    np.testing.assert_allclose(values, [9, 8.8])


def test_a_year_that_disagrees_is_named_as_the_cause(joined):
    with pytest.raises(InputError, match="ids match, but the site or the date"):
        joined(scans("7", time=["2027-01-02T10:00:00Z"]), "sample,crop year,protein\n7,2026,11\n")
