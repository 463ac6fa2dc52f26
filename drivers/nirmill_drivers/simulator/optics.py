"""From what a sample is made of to the counts of a detector."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from nirmill_drivers.arrays import Floats

# (centre in nm, half width in nm, absorption of the pure constituent per mm). The centres are
# the usual overtone and combination bands; the strengths only make the spectra look like flour.
BANDS = {
    "starch": (
        (990, 45, 0.05), (1200, 38, 0.16), (1365, 25, 0.12), (1460, 55, 1.0), (1570, 70, 0.85),
        (1700, 35, 0.3), (1780, 55, 0.6), (1930, 70, 0.7), (2100, 75, 3.0), (2280, 38, 2.0),
        (2325, 30, 1.4), (2490, 110, 4.4), (2400, 520, 0.7),
    ),
    # Amylose is starch too: these are only the bands by which it differs from amylopectin.
    "amylose": ((1702, 22, 0.12), (1750, 25, -0.08), (2090, 35, 0.5), (2275, 20, -0.5)),
    "protein": (
        (1020, 35, 0.06), (1187, 30, 0.25), (1510, 50, 1.3), (1692, 22, 0.9), (1735, 25, 0.9),
        (1980, 35, 1.7), (2055, 32, 3.4), (2180, 42, 3.6), (2300, 35, 3.2), (2470, 90, 3.5),
    ),
    "water": ((970, 35, 0.12), (1190, 50, 0.25), (1440, 50, 3.6), (1935, 48, 13), (2600, 150, 9)),
    "fat": (
        (930, 18, 0.1), (1210, 24, 0.9), (1400, 28, 0.5), (1725, 15, 4.0), (1762, 15, 2.8),
        (2140, 20, 0.9), (2308, 15, 13), (2348, 15, 10),
    ),
    # The dark bran of black rice absorbs from the visible well into the near infrared.
    "pigment": ((600, 330, 90), (1660, 28, 6), (2140, 40, 12)),
    "talc": ((1392, 7, 6), (2312, 12, 12), (2388, 14, 8)),
}  # fmt: skip

WHITE_REFLECTANCE = 1.0
EMPTY_REFLECTANCE = 0.01

_SURFACE_REFLECTANCE = 0.02
_DARK_COUNTS = 1200.0
_PEAK_COUNTS = 50_000.0
_LAMP_KELVIN = 2800.0
_SECOND_RADIATION_CONSTANT_NM_K = 1.4388e7


@dataclass(frozen=True)
class Powder:
    """Mass fractions by constituent, and the mean particle size."""

    fractions: Mapping[str, float]
    particle_um: float


class Spectrometer:
    """A lamp, a sample cup and a detector on one ascending axis."""

    def __init__(self, wavelengths_nm: Floats, noise_counts: float, rng: np.random.Generator):
        self.wavelengths_nm = wavelengths_nm
        self.lamp_level = 1.0
        self._noise_counts = noise_counts
        self._rng = rng
        self._kelvin_off = 0.0
        self._absorption = {name: self._bands(bands) for name, bands in BANDS.items()}
        across = np.linspace(-1, 1, len(wavelengths_nm))
        detector = 1 - 0.55 * across**6
        self._gain = detector * _PEAK_COUNTS / (detector * self._lamp(_LAMP_KELVIN)).max()

    def pack(self, powder: Powder) -> Floats:
        """Fill the cup afresh and return its reflectance, by Kubelka and Munk's two fluxes."""
        absorption = 0.008 + sum(
            self._absorption[name] * fraction * (1 + self._rng.normal(0, 0.002))
            for name, fraction in powder.fractions.items()
        )
        density, tilt = self._rng.normal(1, 0.025), self._rng.normal(0.6, 0.01)
        scatter = density * 600 / powder.particle_um * (self.wavelengths_nm / 1700) ** -tilt
        ratio = absorption / scatter
        diffuse = 1 + ratio - np.sqrt(ratio * (ratio + 2))
        reflectance: Floats = _SURFACE_REFLECTANCE + (1 - _SURFACE_REFLECTANCE) * diffuse
        return reflectance

    def counts(self, reflectance: Floats | float) -> Floats:
        """Scan once. The filament's temperature wanders, which shifts level and colour alike."""
        self._kelvin_off = 0.98 * self._kelvin_off + self._rng.normal(0, 0.06)
        lamp = self._lamp(_LAMP_KELVIN + self._kelvin_off)
        self.lamp_level = float(np.mean(lamp / self._lamp(_LAMP_KELVIN)))
        light = self._gain * lamp * reflectance
        noise = self._noise_counts * np.sqrt(0.5 + light / _PEAK_COUNTS)
        return np.asarray(_DARK_COUNTS + light + self._rng.normal(0, noise))

    def let_time_pass(self) -> None:
        """Let the lamp drift as far as it does between a reference and a much later scan."""
        self._kelvin_off = self._rng.normal(0, 0.3)

    def _bands(self, bands: tuple[tuple[float, float, float], ...]) -> Floats:
        centre, width, strength = np.array(bands).T
        offsets = (self.wavelengths_nm[:, None] - centre) / width
        return np.asarray(0.5 ** (offsets**2) @ strength)

    def _lamp(self, kelvin: float) -> Floats:
        """Planck's law, per unit of wavenumber."""
        nm = self.wavelengths_nm
        return np.asarray(nm**-3 / np.expm1(_SECOND_RADIATION_CONSTANT_NM_K / (nm * kelvin)))
