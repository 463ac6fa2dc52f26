"""Joining the lab's rows to scans."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import nirmill
from nirmill_drivers.errors import InputError
from nirmill_training.data.dataset import product_scans
from tests.support.cli import rows
from tests.support.models import lab, mixtures, scans, write_table

NAN = np.nan
QUICK = {"method": "pls", "preprocess": "snv", "folds": 4}
IN_2027 = ["2027-01-02T10:00:00Z"]


def test_ids_are_text_and_every_odd_row_is_listed(joined, notes):
    text = (
        "Sample ID;Protein\n00417;11,5\n417;9,1\ntwice;12\ntwice;12\nclash;10\nclash;13\nlost;8\n"
    )
    values = joined(scans("00417", "00417", "twice", "clash", "new"), text)
    np.testing.assert_array_equal(values, [11.5, 11.5, 12, NAN, NAN])
    listed = [line.rpartition(": ")[2] for line in notes if "unmatched" in line or "conf" in line]
    assert listed == ["417, lost", "new", "clash (10 and 13)"]


def test_scans_with_their_own_values_keep_them(joined):
    values = joined(scans("old", "new", protein=[9, ""]), "sample,protein\nnew,12\n")
    np.testing.assert_array_equal(values, [9, 12])


def test_lost_leading_zeros_are_suspected(joined):
    with pytest.raises(InputError, match="lost leading zeros"):
        joined(scans("00417"), "sample,protein\n417,11\n")


def test_old_values_do_not_hide_that_the_lab_file_gave_none(joined):
    with pytest.raises(InputError, match=r"lab\.csv: there is no column 'protein'.*lab_column="):
        joined(scans("old", "new", protein=[9, ""]), "sample,Eiweiß\nnew,12\n")


def test_predictions_are_never_lab_values(joined):
    export = scans("a", protein_nir=[12])
    with pytest.raises(InputError, match="holds the station's predictions"):
        joined(export, None)
    with pytest.raises(InputError, match="own predictions"):
        joined(export, None, ["protein_nir"])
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
    with pytest.raises(InputError, match="rice, wheat; choose one with product="):
        product_scans(export, None)


# Sites, dates and harvests


@pytest.mark.parametrize(
    ("columns", "header", "first", "second"),
    [
        ({"site": ["north-mill", "south-mill"]}, "Site", "North Mill", "South Mill"),
        ({"time": ["2025-12-30T10:00Z", "2026-12-28T10:00Z"]}, "date", "2026-01-03", "2026-12-29"),
        ({"time": ["2025-12-30T10:00Z", "2026-12-28T10:00Z"]}, "Datum", "03.01.2026", "02.01.27"),
        ({"time": ["2025-08-01T10:00Z", "2026-08-01T10:00Z"]}, "year", "2025", "2026"),
        ({"time": ["2025-10-01T10:00Z", "2026-09-01T10:00Z"]}, "season", "2025/26", "2026/27"),
        ({"harvest": ["2025", "2026"]}, "Crop year", "2025", "2026"),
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
    ("header", "last_year", "this_year"),
    [
        ("date", "2025-08-02", "2026-08-02"),
        ("date", "2/8/25", "2-Aug-26"),
        ("date", "45871", "46236.5"),
        ("date", "20250802", "20260802"),
        ("Received", '"Aug 2, 2025"', "8/2/2026"),
        ("peak time,year", "5.8,2025", "6.1,2026"),
        ("Peak Time (s),Analysed", "2026,2025-08-02", "2025,2026-08-02"),
        ("time,year", "10:15,2025", "11:30,2026"),
        ("Best before,Sampled on", "2026-08-02,2025-08-02", "2027-08-02,2026-08-02"),
    ],
)
def test_last_years_lab_row_is_not_this_years_sample(joined, notes, header, last_year, this_year):
    now = scans("7", "8", time=["2026-08-01T10:00:00Z"] * 2, integration_time=[2025, 2025])
    values = joined(now, f"sample,{header},protein\n7,{last_year},11\n8,{this_year},12\n")
    np.testing.assert_array_equal(values, [NAN, 12])
    assert any(note.endswith("another site, date or year): 7") for note in notes)


def test_a_year_that_disagrees_is_named_and_can_be_overruled(joined):
    text = "sample,peak time,year,protein\n7,5.9,2025,11\n"
    with pytest.raises(InputError, match=r"ids match, but the site or the date.*lab_date='none'"):
        joined(scans("7", time=IN_2027), text)
    assert joined(scans("7", time=IN_2027), text, lab_date="none") == [11]


def test_the_lab_files_harvest_reaches_training(prepared):
    text = "sample,Crop year,protein\na,2026,11\nb,,12\n"
    data = prepared(scans("a", "b", time=IN_2027 * 2), text)[1]
    assert [it.name for it in data.whens] == ["2026", "2027"]
    # A station that is told nothing takes the year of the scan, and the lab knows better.
    assert prepared(scans("a", time=IN_2027, harvest=[2027]), text)[1].whens[0].name == "2026"


def test_a_group_may_stand_in_the_lab_file():
    spectra = mixtures(24)
    sheet = pd.DataFrame({"sample": spectra.samples, "protein": lab(spectra, "protein")})
    sheet["farm"] = np.arange(24) % 2
    with pytest.raises(InputError, match="leaves 2 groups"):
        nirmill.train(replace(spectra, columns={}), "protein", lab=sheet, group="farm", **QUICK)


# The lab's file


def test_the_lab_file_has_reading_options_of_its_own(as_is_model, command, tmp_path):
    new = mixtures(12, 1, prefix="Проба")
    table = write_table(tmp_path / "new.csv", replace(new, columns={}))
    lines = map("{};{};{}\n".format, range(12), new.samples, new.columns["protein"])
    (tmp_path / "lab.csv").write_text("ID;Партия;Белок\n" + "".join(lines), encoding="cp1251")
    flags = [
        "--lab-encoding",
        "cp1251",
        "--lab-column",
        "protein=Белок",
        "--lab-id-column",
        "Партия",
    ]
    given = (
        "validate",
        as_is_model.save(tmp_path / "m.onnx"),
        table,
        "--lab",
        tmp_path / "lab.csv",
    )
    assert rows(command(*given, *flags))[0]["n"] == "12"
    assert "--lab-encoding klingon" in command.refused(*given, "--lab-encoding", "klingon")
