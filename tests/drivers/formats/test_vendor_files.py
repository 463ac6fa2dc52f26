import json
import random
from contextlib import suppress

import numpy as np
import pytest

from nirmill_drivers.errors import InputError
from nirmill_drivers.formats import Hints, Source, read_spectra, read_table
from nirmill_drivers.formats.reading import read_source
from tests.support.nirscan_emulator import COLUMN, HADAMARD, scan_file
from tests.support.spectra_files import (
    isiscan,
    jcamp,
    opus,
    proximate,
    spa,
    spc,
    winisi,
    write_xlsx,
)

SCAN = [0.25, 0.5, 0.5, 0.5, 0.75, 1.0, 1.25, 0.125]
SECTIONS = [(COLUMN, 6, 900, 1700, 32, 0)]
WHITE = scan_file([80000] * 32, SECTIONS, gain=16)
DIFDUP = jcamp("1100B5K5%TK5U\n1180A25j12.5\n1200A2.5", 8)

FILES = {
    "opus": opus(sm=[9] * 8, r=[0.5] * 8, a=SCAN),
    "opus reflectance": opus(r=10 ** -np.array(SCAN)),
    "opus single beams": opus(sm=4 * 10 ** -np.array(SCAN), rf=[4] * 8),
    "spa": spa(SCAN),
    "spa percent": spa(100 * 10 ** -np.array(SCAN), y_kind=11),
    "spc": spc([SCAN, SCAN]),
    "spc integers": spc([SCAN], exponent=3),
    "jcamp plain": jcamp("1100 25 5.0E+01 50,50\n1160+75+100+125+12.5", 8),
    "jcamp squeezed": jcamp("1100B5E0U\n1160G5A00A25A2.5", 8),
    "jcamp differences": DIFDUP,
    "jcamp linked": b"##TITLE=all\n##DATA TYPE=LINK\n" + DIFDUP * 2 + b"##END=\n",
    "jcamp pairs": jcamp(
        "; ".join(f"{1100 + at}, {100 * y}" for at, y in enumerate(SCAN)),
        8,
        form="XYPOINTS=(XY..XY)",
    ),
}
DAT = scan_file([32000] * 32, SECTIONS, gain=64) + WHITE


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "scan.bin").write_bytes(data)
        return read_spectra([tmp_path / "scan.bin"])

    return read


@pytest.mark.parametrize("kind", FILES)
def test_a_format_is_known_by_its_content_and_gives_absorbance(read, kind):
    spectra = read(FILES[kind])
    assert len(spectra) == (2 if kind in ("spc", "jcamp linked") else 1)
    np.testing.assert_allclose(spectra.absorbance()[-1], SCAN, rtol=1e-6)
    assert spectra.samples[0].startswith("scan" if "spc" in kind else "bag 7")


def test_an_opus_file_that_is_overwritten_after_loading_does_not_give_the_newer_scan(tmp_path):
    (path := tmp_path / "last.0").write_bytes(opus(a=SCAN))
    loaded = Source.read(path)
    path.write_bytes(opus(a=SCAN[::-1]))
    with pytest.raises(InputError, match="changed while it was read"):
        read_source(loaded, Hints())


def test_a_nirscan_file_allows_for_the_gain(read):
    spectra = read(DAT)
    np.testing.assert_allclose(spectra.absorbance(), 1.0)
    assert spectra.columns == {"instrument": ["6100001"]}


REFUSED = [
    ("Raman", opus(ra=SCAN)),
    ("Raman", spa(SCAN, x_unit=32, y_kind=31)),
    ("Raman", spc([SCAN], x_type=13)),
    ("Raman", DIFDUP.replace(b"##XUNITS", b"##DATA TYPE=RAMAN SPECTRUM\n##XUNITS")),
    ("raw signal", spa(SCAN, y_kind=15)),
    ("raw signal", spc([SCAN], y_type=1)),
    ("no result spectrum", opus(sm=SCAN)),
    ("negative length", FILES["opus"].replace(b"SNM\0\2\0\4\0", b"SNM\0\2\0\xfc\xff")),
    ("block 2: NPOINTS is 9, but it holds 8", DIFDUP + DIFDUP.replace(b"NPOINTS=8", b"NPOINTS=9")),
    ("line 2 fails its check", DIFDUP.replace(b"1180A25", b"1180A26")),
    ("repeat count", jcamp("1100B5s99999999999", 8)),
    ("limit of", jcamp("1100B5s99999999", 999999999)),
    ("Hadamard", scan_file([1] * 32, [(HADAMARD, *SECTIONS[0][1:])]) + WHITE),
    ("no white reference", WHITE),
    ("another configuration", scan_file([1] * 32, [(COLUMN, 8, 900, 1700, 32, 0)]) + WHITE),
]


@pytest.mark.parametrize(("cause", "data"), REFUSED, ids=[cause for cause, _ in REFUSED])
def test_an_unusable_file_is_refused_with_its_cause(read, cause, data):
    with pytest.raises(InputError, match=rf"scan\.bin: .*{cause}"):
        read(data)


@pytest.mark.parametrize("kind", FILES)
def test_a_file_that_is_cut_short_is_refused(read, kind):
    for lost in (7, 20, len(FILES[kind]) // 3):
        with pytest.raises(InputError):
            read(FILES[kind][:-lost])


def damaged(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        at = rng.randrange(min(len(data), rng.choice([400, len(data)])))
        noise = rng.choice([rng.randbytes(1), rng.randbytes(4), b"\0", b"\xff" * 4, b"9", b"\n"])
        data[at : at + rng.choice([len(noise)] * 4 + [0, 9])] = noise
    return bytes(data)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "kind",
    ["opus", "spa", "spc", "jcamp linked", "dat", "csv", "xlsx", "winisi", "isiscan", "proximate"],
)
def test_damaged_files_raise_only_our_own_error(read, tmp_path, kind):
    table = [["sample", "fat", *range(1100, 1108)], ["a", 1.5, *SCAN], ["b", "n.d.", *SCAN]]
    sound = {
        **FILES,
        "dat": DAT,
        "isiscan": isiscan({"bag 7": [*SCAN, 12.5]}),
        "proximate": proximate(("bag 7", 12.5, 0, 7, "0;10;994", SCAN)),
        "winisi": winisi({"a": SCAN, "b": SCAN}, lab={"fat": [1, 2]}),
        "csv": "\n".join(",".join(map(str, row)) for row in zip(*table, strict=True)).encode(),
        "xlsx": write_xlsx(tmp_path / "book.xlsx", data=table).read_bytes(),
    }[kind]
    assert len(read(sound))
    rng = random.Random(0)
    for _ in range(300):
        with suppress(InputError):
            spectra = read(damaged(sound, rng))
            assert spectra.absorbance().shape == (len(spectra), len(spectra.wavelengths_nm))
        with suppress(InputError):
            if kind in ("csv", "xlsx"):
                read_table(tmp_path / "scan.bin")


def test_real_files_give_their_expected_contents(shared):
    expected = json.loads((shared / "files/expected.json").read_text())["files"]
    for name, want in expected.items():
        path = shared / "files" / name
        if "Raman" in want["quantity"]:
            with pytest.raises(InputError, match="Raman"):
                read_spectra([path])
            continue
        spectra = read_spectra([path])
        quantity = want["quantity"].split(" (")[0].replace(", ", "-").lower()
        assert spectra.quantity == ("absorbance" if "log(1/r)" in quantity else quantity), name
        assert spectra.unit == want["axis_unit"], name
        assert spectra.values.shape == (want["n_spectra"], want["n_points"]), name
        ends = [want[f"{what}_{end}"] for what in ("axis", "ordinate") for end in ("first", "last")]
        found = [*spectra.axis[[0, -1]], *spectra.values[0, [0, -1]]]
        np.testing.assert_allclose(found, ends, rtol=1e-6, err_msg=name)


def test_awkward_files_give_their_expected_contents(shared):
    folder = shared / "files/awkward"
    for name, want in json.loads((folder / "expected.json").read_text())["files"].items():
        if want.get("refused") == "must":
            with pytest.raises(InputError, match=r"channel numbers|one scale|error status"):
                read_spectra([folder / name])
            continue
        spectra = read_spectra([folder / name])
        found = {
            "n_spectra": len(spectra),
            "n_points": len(spectra.axis),
            "n_ids": len(set(spectra.samples)),
            "first_id": spectra.samples[0],
            "first_nm": spectra.wavelengths_nm[0],
            "first_absorbance": pytest.approx(spectra.absorbance()[0, 0], abs=2e-6),
            "columns": {it: float(spectra.columns[it][0]) for it in want.get("columns", ())},
        }
        assert {it: found[it] for it in want if it in found} == {
            it: want[it] for it in want if it in found
        }, name


def test_real_files_name_their_instrument_and_sample(shared):
    for name, instrument, sample in [
        ("opus/mpa_rapeseed.0", "2593", "REP1;MPA2;3z1011119;Colza;Euralis"),
        ("nirscan/ti_lactose_01.csv", "6100014", "ti_lactose_01"),
        ("nirscan/innospectra_white_r.csv", "C23R002", "innospectra_white_r"),
        ("neospectra/SoyaCake_Test.xlsx", "NeoScanner_24020087", "240832596001_7"),
    ]:
        spectra = read_spectra([shared / "files" / name])
        assert (spectra.columns["instrument"][0], spectra.samples[0]) == (instrument, sample)


def test_every_real_data_set_reads_as_it_does_in_pandas(shared):
    import pandas

    for path in (shared / "data").glob("*/*.csv"):
        if path.name == "harvests.csv":
            continue
        spectra, table = read_spectra([path]), pandas.read_csv(path, dtype={"sample": str})
        assert list(spectra.samples) == list(table["sample"])
        # In these two sets, the water bands are dips.
        is_reflectance = path.parent.name in ("coffee_barley", "milk_blends")
        assert spectra.quantity == ("reflectance" if is_reflectance else "absorbance"), path
        assert spectra.unit == ("cm-1" if spectra.axis[0] > 4000 else "nm")
        np.testing.assert_allclose(spectra.values, table.filter(regex=r"^\d"), atol=1e-12)


@pytest.mark.parametrize("shared_axis", [True, False])
def test_spc_files_with_listed_axes_as_another_writer_makes_them(read, shared_axis):
    from spc_io import SPC

    axis = np.array([1100.0, 1101, 1103, 1107, 1110, 1120, 1125, 1140])
    file = SPC(xarray=axis if shared_axis else None, xtype="XNMETR", ytype="YABSRB")
    for time in (1.0, 2.0):
        file.add_subfile(xarray=None if shared_axis else axis, yarray=np.array(SCAN), z=time)
    spectra = read(file.to_spc_raw().to_bytes())
    assert spectra.axis.tolist() == axis.tolist()
    assert spectra.values.tolist() == [SCAN, SCAN]
