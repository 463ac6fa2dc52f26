"""Finding the lab's values, converting them, and joining them to scans."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nirmill
from nirmill_drivers.audience import collecting_notes
from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import read_table
from nirmill_training.data.dataset import product_scans
from nirmill_training.data.lab.duplicates import average
from nirmill_training.data.lab.headers import parse_header
from nirmill_training.data.lab.source import LabSource
from nirmill_training.data.targets import labelled, make_targets, target_names
from tests.support.cli import rows
from tests.support.models import lab, mixtures, with_columns, write_table

NAN = np.nan
QUICK = {"method": "pls", "preprocess": "snv", "folds": 4}
IN_2027 = ["2027-01-02T10:00:00Z"]


def scans(*samples, **columns):
    return with_columns(replace(mixtures(len(samples)), samples=samples, columns={}), **columns)


@pytest.fixture
def notes():
    with collecting_notes() as heard:
        yield heard


@pytest.fixture
def prepared(tmp_path):
    """Returns the targets and the data set that training would get."""

    def run(spectra, text, names=("protein",), basis=None, unit=None, pasting=False, **options):
        if text:
            (tmp_path / "lab.csv").write_text(text, encoding="utf-8")
        source = LabSource(text and read_table(tmp_path / "lab.csv"), **options)
        headers = source.headers(spectra, target_names(names, pasting))
        targets = make_targets(names, pasting, unit, basis, headers)
        return targets, labelled(spectra, spectra.wavelengths_nm, targets, source)

    return run


@pytest.fixture
def joined(prepared):
    return lambda *arguments, **options: prepared(*arguments, **options)[1].lab[:, 0]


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
    assert data.harvests == ["2026", "2027"]
    # A station that is told nothing takes the year of the scan, and the lab knows better.
    assert prepared(scans("a", time=IN_2027, harvest=[2027]), text)[1].harvests == ["2026"]


def test_a_group_may_stand_in_the_lab_file():
    spectra = mixtures(24)
    sheet = pd.DataFrame({"sample": spectra.samples, "protein": lab(spectra, "protein")})
    sheet["farm"] = np.arange(24) % 2
    with pytest.raises(InputError, match="leaves 2 groups"):
        nirmill.train(replace(spectra, columns={}), "protein", lab=sheet, group="farm", **QUICK)


# Headers and units


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("Protein (%)", ("protein", "%", None)),
        ("% Protein", ("protein", "%", None)),
        ("protein_pct", ("protein", "%", None)),
        ("Protein, g/kg", ("protein", "g/kg", None)),
        ("Protein content [% d.b.]", ("protein", "%", 0)),
        ("Protein (N x 5.7, % DM)", ("protein", "%", 0)),
        ("Protein % (14% m.b.)", ("protein", "%", 14)),
        ("protein (%, 12% mb)", ("protein", "%", 12)),
        ("Protein @ 13,5%", ("protein", None, 13.5)),
        ("Ash (%, as is)", ("ash", "%", "as is")),
        ("Test Weight (kg/hl)", ("test weight", "kg/hl", None)),
        ("Falling number (s)", ("falling number", "s", None)),
        ("Final Visc (RVU)", ("final", "RVU", None)),
        ("Peak 1", ("peak", None, None)),
        ("Peak Time (min)", ("peak time", "min", None)),
        ("Dry matter (%)", ("dry matter", "%", None)),
        ("Gluten, dry", ("gluten dry", None, None)),
        ("Protein (NIR)", ("protein nir", None, None)),
        ("蛋白质（%）", ("蛋白质", "%", None)),  # noqa: RUF001
    ],
)
def test_a_header_gives_name_unit_and_basis(text, meaning):
    assert parse_header(text)[1:] == meaning


@given(st.text(max_size=30))
def test_any_header_can_be_read(text):
    assert parse_header(text).text == text


def test_a_header_with_a_unit_serves_for_the_target_and_gives_the_unit(prepared):
    text = "sample,Protein (NIR),Protein (%),Test Weight (kg/hl)\na,9,11,80\n"
    for unit in (None, "%"):
        targets, data = prepared(scans("a"), text, ["protein", "test_weight"], unit=unit)
        assert [(it.name, it.unit) for it in targets] == [
            ("protein", "%"),
            ("test_weight", "kg/hl"),
        ]
        assert data.lab.tolist() == [[11, 80]]
    with pytest.raises(InputError, match="in kg/hl, which cannot be converted to the %"):
        prepared(scans("a"), text, ["test_weight"], unit="test_weight=%")


def test_two_columns_for_one_target_are_a_question_and_any_header_can_be_mapped(joined):
    text = "sample,Protein (% as is),Protein (% db),Eiweiß [g/kg]\na,11,12.6,105\n"
    with pytest.raises(InputError, match="could be any of the columns"):
        joined(scans("a"), text)
    assert joined(scans("a"), text, lab_column={"protein": "Protein (% db)"}) == [12.6]
    assert joined(scans("a"), text, lab_column="protein=eiweiß", unit="%") == [10.5]
    with pytest.raises(InputError, match="no column 'Rohprotein'"):
        joined(scans("a"), text, lab_column="protein=Rohprotein")


def test_files_that_head_one_target_differently_are_joined(joined):
    both = scans("a", "b", **{"Protein (g/kg)": ["", 120], "protein (%)": [11, ""]})
    np.testing.assert_allclose(joined(both, None, unit="%"), [11, 12])


@pytest.mark.parametrize(
    ("header", "options", "unit", "peak"),
    [
        ("peak", {}, "cP", 200),
        ("peak", {"unit": "RVU"}, "RVU", 200),
        ("peak", {"unit": "peak=rvu"}, "RVU", 200),
        ("peak", {"rvu": True}, "cP", 2400),
        ("peak", {"rvu": True, "unit": "RVU"}, "RVU", 200),
        ("Peak (RVU)", {}, "cP", 2400),
        ("Peak (RVU)", {"rvu": True}, "cP", 2400),
        ("Peak (cP)", {"unit": "RVU"}, "RVU", 200 / 12),
        ("peak", {"unit": "%", "basis": 12}, "cP", 200),
    ],
)
def test_viscosities_are_in_the_unit_that_they_are_labelled_with(
    prepared, header, options, unit, peak
):
    text = f"sample,{header},trough,final\na,200,1,250\n"
    targets, data = prepared(scans("a"), text, [], pasting=True, **options)
    assert [target.unit for target in targets] == [unit] * 6
    assert data.lab[0, 0] == pytest.approx(peak)


# Moisture bases


def test_values_are_brought_to_the_moisture_basis(joined):
    text = "sample,protein,Water (%)\na,10,15\nb,10,\n"
    np.testing.assert_allclose(
        joined(scans("a", "b"), text, basis=12, lab_moisture="water"), [10 * 88 / 85, NAN]
    )
    np.testing.assert_allclose(joined(scans("a"), text, basis=0, lab_moisture=14), [10 / 0.86])
    with pytest.raises(InputError, match=r"basis of column 'protein'.* is unknown"):
        joined(scans("a"), text, basis=12)
    with pytest.raises(InputError, match="must be a percentage"):
        joined(scans("a"), "sample,protein,water\na,10,0.15\n", basis=12, lab_moisture="water")


def test_only_plain_mass_fractions_and_named_targets_change_basis(prepared, notes):
    names = ["protein", "Asche", "test_weight", "Feuchte", "germination", "gluten_index", "zein"]
    text = f"sample,{','.join(names)}\na,10,2,80.4,9.3,95,70,4\n"
    targets, data = prepared(scans("a"), text, names, 14, "%", lab_moisture=0)
    assert [target.moisture_basis for target in targets] == [14, 14, *[None] * 5]
    np.testing.assert_allclose(data.lab, [[8.6, 1.72, 80.4, 9.3, 95, 70, 4]])
    assert "Not converted to 14% moisture: test_weight, germination, gluten_index, zein" in str(
        notes
    )

    moisture = {"protein": "Feuchte", "Asche": 0, "zein": 0}
    targets, data = prepared(
        scans("a"), text, names, ["12", "Asche=0", "zein=50"], lab_moisture=moisture
    )
    np.testing.assert_allclose(data.lab, [[10 * 88 / 90.7, 2, 80.4, 9.3, 95, 70, 2]])
    with pytest.raises(InputError, match="no target is plainly a mass fraction"):
        prepared(scans("a"), text, ["test_weight"], 14, lab_moisture=0)
    with pytest.raises(InputError, match="moisture itself has no"):
        prepared(scans("a"), text, ["Feuchte"], "Feuchte=14", lab_moisture=0)


def test_a_basis_in_the_header_labels_the_target_and_serves_for_converting(prepared):
    text = "sample,Protein (% db)\na,10\n"
    assert prepared(scans("a"), text)[0][0].moisture_basis == 0
    assert prepared(scans("a"), text, basis=12)[1].lab[0, 0] == pytest.approx(8.8)


def test_the_old_table_is_converted_too_or_refused(joined):
    text, options = "sample,protein,water\nnew,10,0\n", {"basis": 12, "lab_moisture": "water"}
    old = scans("old", "new", protein=["9%", ""], Feuchte=[10, ""])
    np.testing.assert_allclose(joined(old, text, **options), [8.8, 8.8])
    with pytest.raises(InputError, match="cannot be converted without each sample's moisture"):
        joined(scans("old", "new", protein=[9, ""]), text, **options)
    stated = scans("old", "new", **{"protein (12% mb)": [9, ""]})
    np.testing.assert_allclose(joined(stated, text, **options), [9, 8.8])


@pytest.mark.parametrize(
    ("factor", "options", "cause"),
    [
        (1 / 0.86, {"basis": 14, "lab_moisture": 0}, "dry basis and 14% moisture"),
        (1 / 0.86, {}, "dry basis and 14% moisture"),
        (1 / 12, {"unit": "cP", "rvu": True}, "RVU and cP"),
    ],
)
def test_old_and_new_values_on_different_scales_are_never_mixed(joined, factor, options, cause):
    spectra = mixtures(70)
    true = lab(spectra, "protein")
    old = with_columns(spectra, protein=[*true[:45], *[""] * 25])

    def sheet(values):
        return "sample,protein\n" + "".join(
            map("{},{}\n".format, spectra.samples[45:], values[45:])
        )

    with pytest.raises(InputError, match=f"the factor between {cause}"):
        joined(old, sheet(true * factor), **options)
    assert np.isfinite(joined(old, sheet(true * factor), same_basis=True, **options)).all()
    assert np.isfinite(joined(old, sheet(true + 1.9), **options)).all()


@pytest.fixture(scope="module")
def as_is_model():
    return nirmill.train(mixtures(60), "protein", unit="%", **QUICK)


@pytest.fixture
def lab_loop(as_is_model, tmp_path):
    """Returns the arguments for validate and adjust, given how the lab distorts its values."""

    def arguments(distort):
        new = mixtures(30, 1, prefix="N")
        values = distort(lab(new, "protein"), lab(new, "moisture"))
        table = write_table(tmp_path / "new.csv", with_columns(new, protein=values))
        return as_is_model.save(tmp_path / "m.onnx"), table

    return arguments


@pytest.mark.parametrize(
    ("distort", "cause"),
    [
        (lambda protein, moisture: protein * 100 / (100 - moisture), "dry basis and 13% moisture"),
        (lambda protein, moisture: protein * (100 - moisture) / 100, "dry basis and 13% moisture"),
        (lambda protein, _: protein * 10, "% and g/kg"),
        (lambda protein, _: protein / 5.7, "nitrogen and protein"),
    ],
)
def test_a_bias_like_a_change_of_basis_or_unit_is_named_and_stops_adjust(
    lab_loop, command, tmp_path, distort, cause
):
    done = command("validate", *lab_loop(distort))
    assert rows(done)[0]["advice"] == "check units"
    assert cause in done.stderr
    assert cause in (tmp_path / "m.validation.html").read_text()
    assert cause in command.refused("adjust", *lab_loop(distort), "-o", tmp_path / "n.onnx")
    assert not (tmp_path / "n.onnx").exists()


def test_the_basis_is_settled_by_converting_or_confirming(lab_loop, command, tmp_path):
    dry = lab_loop(lambda protein, moisture: (protein + 0.3) * 100 / (100 - moisture))
    converted = rows(command("adjust", *dry, "--lab-moisture", 0, "-o", tmp_path / "n.onnx"))
    confirmed = rows(command("adjust", *dry, "--same-basis", "-o", tmp_path / "n.onnx"))
    assert float(converted[0]["intercept"]) == pytest.approx(0.3, abs=0.1)
    assert float(confirmed[0]["intercept"]) == pytest.approx(2.1, abs=0.2)


def test_an_offset_of_the_same_size_is_drift(lab_loop, command):
    assert rows(command("validate", *lab_loop(lambda it, _: it + 1.8)))[0]["advice"] == "adjust"


# Duplicate determinations


def test_duplicates_are_averaged_and_only_real_disagreements_are_listed(prepared, notes):
    spectra = replace(mixtures(45), columns={})
    rng = np.random.default_rng(0)
    pairs = (rng.normal(12, 1.5, (45, 1)) + rng.normal(0, 0.12, (45, 2))).round(2)
    pairs[3, 1], pairs[7, 0] = pairs[3, 0] + 2.5, pairs[7, 0] * 10
    lines = [
        f"{it},{value}\n" for it, pair in zip(spectra.samples, pairs, strict=True) for value in pair
    ]
    data = prepared(spectra, "sample,Protein (%)\n" + "".join(lines))[1]

    sound = np.delete(pairs, [3, 7], axis=0)
    sel = np.sqrt(np.sum(np.diff(sound) ** 2) / (2 * len(sound)))
    assert np.flatnonzero(np.isnan(data.lab)).tolist() == [3, 7]
    np.testing.assert_allclose(np.delete(data.lab[:, 0], [3, 7]), sound.mean(axis=1))
    assert data.lab_errors == {"protein": pytest.approx(sel)}
    assert f"for 43 samples; the lab's own error (SEL) is {sel:.3g} %" in str(notes)
    assert "2 samples have conflicting values of protein, which are left out: S003 (" in str(notes)


def test_ids_that_were_reused_throughout_are_not_taken_for_a_careless_lab():
    averaged = average(list(np.random.default_rng(0).normal(12, 1.5, (60, 2))))
    assert averaged.disputed.mean() > 0.6


@given(st.integers(0, 999), st.integers(8, 60), st.floats(0.01, 0.2))
def test_a_sound_labs_duplicates_are_kept(seed, n, error):
    rng = np.random.default_rng(seed)
    pairs = (rng.normal(12, 1.5, (n, 1)) + rng.normal(0, error, (n, 2))).round(1)
    assert average(list(pairs)).disputed.sum() <= 1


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
