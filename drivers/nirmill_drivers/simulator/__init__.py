"""A physical model of flour under a spectrometer. It tests the software, never its accuracy."""

import numpy as np

from nirmill_drivers.simulator.materials import MATERIALS, Material, MaterialName
from nirmill_drivers.simulator.optics import WHITE_REFLECTANCE, Spectrometer
from nirmill_drivers.spectra import Spectra

__all__ = ["MATERIALS", "Material", "MaterialName", "simulate_table"]


def simulate_table(name: MaterialName, seed: int = 0, samples: int | None = None) -> Spectra:
    """Return absorbance and lab values; by default as many samples and scans as in the study."""
    material = MATERIALS[name]
    rng = np.random.default_rng(seed)
    drawn = material.study(samples or material.samples, rng)
    scans = round(len(drawn) * material.scans / material.samples)
    owners = np.arange(scans) * len(drawn) // scans
    instrument = Spectrometer(material.wavelengths_nm, material.noise_counts, rng)
    absorbance = np.empty((scans, len(material.wavelengths_nm)))
    for row, owner in enumerate(owners):
        dark, white = instrument.counts(0.0), instrument.counts(WHITE_REFLECTANCE)
        instrument.let_time_pass()
        counts = instrument.counts(instrument.pack(drawn[owner].powder))
        absorbance[row] = -np.log10((counts - dark) / (white - dark))
    facts = {fact: [drawn[owner].facts[fact] for owner in owners] for fact in drawn[0].facts}
    return Spectra(
        absorbance.round(6),
        material.wavelengths_nm,
        # The seed is in the id, so that two tables never claim the same sample.
        [f"{name[0].upper()}{seed}-{owner + 1:03}" for owner in owners],
        columns={"simulated": ["true"] * scans, **facts},
        origin=f"simulated {name}",
    )
