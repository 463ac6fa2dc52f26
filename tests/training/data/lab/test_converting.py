"""Finding a target's column, and bringing it to the target's unit and basis."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nirmill
from nirmill_drivers.errors import InputError
from nirmill_training.data.lab.headers import parse_header
from tests.support.cli import rows
from tests.support.models import lab, mixtures, scans, with_columns, write_table

NAN = np.nan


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


def test_a_transfer_by_lab_values_names_a_bias_like_a_change_of_basis(lab_loop):
    dry = lab_loop(lambda protein, moisture: protein * 100 / (100 - moisture))
    assert "dry basis and 13% moisture" in str(nirmill.transfer(*dry, instrument="b").notes)
    for settled in ({"lab_moisture": 0}, {"same_basis": True}):
        assert "dry basis" not in str(nirmill.transfer(*dry, instrument="b", **settled).notes)


def test_an_offset_of_the_same_size_is_drift(lab_loop, command):
    assert rows(command("validate", *lab_loop(lambda it, _: it + 1.8)))[0]["advice"] == "adjust"
