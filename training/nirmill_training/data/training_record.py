"""The record of a model's training samples, by which they are recognised later."""

from collections.abc import Sequence

import numpy as np

from nirmill_agent.model.card import Training, spectrum_hash, text_hash
from nirmill_drivers.arrays import Mask
from nirmill_training.data.dataset import Dataset, Suspect
from nirmill_training.data.samples.numbering import sample_stems


def training_record(data: Dataset, suspects: Sequence[Suspect] = ()) -> Training:
    return Training(
        samples=data.n_samples,
        scans=len(data),
        left_out=[suspect.sample for suspect in suspects if suspect.left_out],
        spectrum_hashes=sorted(set(map(spectrum_hash, data.absorbance))),
        sample_hashes=sorted(set().union(*_sample_hashes(data))),
    )


def _sample_hashes(data: Dataset) -> list[set[str]]:
    """Hash each id together with its lab values, since an id alone may be reused next year."""
    stems = sample_stems(data.samples, data.lab)
    hashes = []
    for *names, values in zip(data.samples, stems, data.lab.tolist(), strict=True):
        known = zip(data.targets, values, strict=True)
        facts = [f"{target}\n{value:.5g}" for target, value in known if np.isfinite(value)]
        if not data.targets:
            names, facts = names[:1], [""]
        hashes.append({text_hash(f"{name}\n{fact}") for name in names for fact in facts})
    return hashes


def seen_in_training(training: Training, data: Dataset) -> Mask:
    """Mark the scans of every sample that the model has learnt from."""
    spectra, samples = set(training["spectrum_hashes"]), set(training["sample_hashes"])
    seen = [
        spectrum_hash(scan) in spectra or not samples.isdisjoint(hashes)
        for scan, hashes in zip(data.absorbance, _sample_hashes(data), strict=True)
    ]
    return np.isin(data.repeats, data.repeats[np.array(seen, dtype=bool)])
