"""The lab's duplicate determinations."""

from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nirmill_training.data.analytes import Analyte
from nirmill_training.data.samples.duplicates import averaged
from tests.support.models import mixtures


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
    assert f"for 43 samples; the lab's own error (SEL) is {sel:.3g} %" in str(notes)
    assert "2 samples have conflicting values of protein, which are left out: S003 (" in str(notes)


def test_ids_that_were_reused_throughout_are_not_taken_for_a_careless_lab():
    pairs = np.random.default_rng(0).normal(12, 1.5, (60, 2))
    assert np.isnan(averaged(Analyte("protein"), list(pairs))).mean() > 0.6


@given(st.integers(0, 999), st.integers(8, 60), st.floats(0.01, 0.2))
def test_a_sound_labs_duplicates_are_kept(seed, n, error):
    rng = np.random.default_rng(seed)
    pairs = (rng.normal(12, 1.5, (n, 1)) + rng.normal(0, error, (n, 2))).round(1)
    assert np.isnan(averaged(Analyte("protein"), list(pairs))).sum() <= 1
