"""Wheat, paddy, and the materials of three published studies: rice flour, black rice and durum."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

import numpy as np
from numpy.random import Generator

from nirmill_drivers.arrays import Floats
from nirmill_drivers.simulator.optics import Powder


class MaterialName(StrEnum):
    RICE = "rice"
    BLACK_RICE = "black-rice"
    DURUM = "durum"
    WHEAT = "wheat"
    PADDY = "paddy"


@dataclass(frozen=True)
class Sample:
    """A powder, what the lab or the label says of it, and what an operator would type in."""

    powder: Powder
    facts: Mapping[str, str] = field(default_factory=dict)
    entered: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Material:
    """A study's instrument and samples.

    Attributes
    ----------
    samples, scans : the size of the study
    study : draws a calibration set of a given size
    delivery : draws what a mill receives, a fake if asked; only grain comes with lab values
    """

    wavelengths_nm: Floats
    noise_counts: float
    samples: int
    scans: int
    study: Callable[[int, Generator], list[Sample]]
    delivery: Callable[[bool, Generator], Sample]


def _flour(particle_um: float, **percent: float) -> Powder:
    """Mix a flour. Starch makes up the rest, and ``amylose`` is in percent of the starch."""
    fractions = {name: max(share, 0) / 100 for name, share in percent.items()}
    amylose = fractions.pop("amylose")
    starch = 1 - sum(fractions.values())
    return Powder({**fractions, "starch": starch, "amylose": amylose * starch}, particle_um)


def _scores(count: int, traits: int, rng: Generator) -> Floats:
    """Bell-shaped but bounded scores; in a study-sized set exactly standard and uncorrelated."""
    scores = (rng.beta(4, 4, (count, traits)) - 0.5) * 6
    if count < 5 * traits:
        return scores
    scores -= scores.mean(axis=0)
    return np.linalg.solve(np.linalg.cholesky(np.cov(scores.T)), scores.T).T


# Peak, trough and final viscosity in cP. The spectrum shows the first three causes. The others
# (granule structure, ageing, the lab's error) leave what the study could not predict.
_PASTING_MEAN = np.array([2657, 1419, 2984])
_PASTING_CAUSES = np.array(
    [
        [-562, -226, -152],  # amylose
        [-172, -110, -210],  # protein
        [-55, -16, 10],  # fat
        [277, 98, 86],
        [0, 81, 55],
        [0, 0, 209],
    ]
)


def _rice_flour(scores: Floats) -> Powder:
    amylose, protein, fat, water, size = scores[:5]
    return _flour(
        120 * np.exp(0.08 * size),
        amylose=21 + 4.5 * amylose,
        protein=7.5 + 0.9 * protein,
        fat=0.8 + 0.18 * fat,
        water=12.25 + 0.1 * water,
    )


def _rice_study(count: int, rng: Generator) -> list[Sample]:
    scores = _scores(count, 8, rng)
    pasting = _PASTING_MEAN + scores[:, [0, 1, 2, 5, 6, 7]] @ _PASTING_CAUSES
    # The trough is by definition the lowest point between the other two.
    pasting = np.maximum(pasting, pasting[:, [1]] + [50, 0, 50])
    return [
        Sample(_rice_flour(row), {"peak": f"{a:.0f}", "trough": f"{b:.0f}", "final": f"{c:.0f}"})
        for row, (a, b, c) in zip(scores, pasting, strict=True)
    ]


def _rice_delivery(fake: bool, rng: Generator) -> Sample:
    powder = _rice_flour(_scores(1, 5, rng)[0])
    return Sample(_with_talc(powder, rng) if fake else powder)


def _with_talc(powder: Powder, rng: Generator) -> Powder:
    talc = rng.uniform(0.04, 0.1)
    fractions = {name: share * (1 - talc) for name, share in powder.fractions.items()}
    return replace(powder, fractions={**fractions, "talc": talc})


# Bags in the study, then amylose, protein, fat, water and pigment in percent.
_BLACK_RICE_BATCHES = {
    "A1": (16, 17.6, 8.55, 2.52, 12.45, 0.505),
    "A2": (16, 18.2, 8.45, 2.46, 12.60, 0.495),
    "A3": (16, 18.1, 8.60, 2.50, 12.50, 0.490),
    "B1": (23, 14.0, 9.50, 2.85, 12.00, 0.560),
    "B2": (23, 14.5, 9.35, 2.90, 11.85, 0.570),
    "C1": (16, 20.6, 7.75, 2.70, 13.10, 0.440),
    "C2": (16, 21.2, 7.85, 2.62, 13.20, 0.435),
    "C3": (16, 20.9, 7.65, 2.66, 13.25, 0.450),
}
_BAG_SPREAD = np.array([0.7, 0.15, 0.06, 0.13, 0.012])


def _black_rice_bag(batch: str, rng: Generator) -> Sample:
    amylose, protein, fat, water, pigment = rng.normal(_BLACK_RICE_BATCHES[batch][1:], _BAG_SPREAD)
    size_um = rng.normal(420, 15)
    powder = _flour(
        size_um, amylose=amylose, protein=protein, fat=fat, water=water, pigment=pigment
    )
    return Sample(powder, {"brand": batch[0], "batch": batch})


def _black_rice_study(count: int, rng: Generator) -> list[Sample]:
    bags = [batch for batch, (number, *_) in _BLACK_RICE_BATCHES.items() for _ in range(number)]
    return [_black_rice_bag(bags[at * len(bags) // count], rng) for at in range(count)]


def _black_rice_delivery(fake: bool, rng: Generator) -> Sample:
    batches = [batch for batch in _BLACK_RICE_BATCHES if batch.startswith("A") != fake]
    return Sample(_black_rice_bag(str(rng.choice(batches)), rng).powder)


# Crowded near purity, where the legal limit lies.
_DURUM_PERCENT = (0, 5, 10, 20, 25, 30, 40, 50, 60, 70, 75, 80, 85, 88, 90, 92, *range(94, 101))


def _blend(durum_percent: float, rng: Generator) -> Powder:
    # No bag is mixed evenly, so all its scans are off in the same way.
    share = (durum_percent + rng.normal(0, 1.7)) / 100
    return _flour(
        (75 + 95 * share) * rng.normal(1, 0.02),
        amylose=25 + 2 * share,
        protein=10 + 3 * share,
        fat=1.2 + 0.6 * share,
        water=rng.normal(13.4 - 0.8 * share, 0.1),
    )


def _durum_study(count: int, rng: Generator) -> list[Sample]:
    places = np.linspace(0, len(_DURUM_PERCENT) - 1, count)
    shares = np.interp(places, range(len(_DURUM_PERCENT)), _DURUM_PERCENT).round(1)
    return [Sample(_blend(share, rng), {"durum": f"{share:g}"}) for share in shares]


def _durum_delivery(fake: bool, rng: Generator) -> Sample:
    return Sample(_blend(rng.uniform(60, 88) if fake else rng.uniform(98, 100), rng))


def _wheat(scores: Floats, rng: Generator) -> Sample:
    protein, water = 12.3 + 1.3 * scores[0], 13.3 + 1.1 * scores[1]
    fat, size_um = 1.9 + 0.15 * scores[2], 400 * np.exp(0.08 * scores[3])
    powder = _flour(size_um, amylose=25, protein=protein, fat=fat, water=water)
    lab = {"protein": rng.normal(protein, 0.15), "moisture": rng.normal(water, 0.1)}
    return Sample(powder, {name: f"{percent:.2f}" for name, percent in lab.items()})


def _paddy(scores: Floats, rng: Generator) -> Sample:
    water, size_um = 14.6 + 1.5 * scores[0], 450 * np.exp(0.08 * scores[1])
    powder = _flour(size_um, amylose=21, protein=7.5 + 0.9 * scores[2], fat=2.2, water=water)
    lab = {"moisture": f"{rng.normal(water, 0.15):.2f}"}
    return Sample(powder, lab, {"head_rice": f"{54 + 4 * scores[3]:.1f}"})


def _grain(draw: Callable[[Floats, Generator], Sample]) -> Material:
    """Return a whole grain, whose samples ``draw`` makes from four scores."""

    def study(count: int, rng: Generator) -> list[Sample]:
        return [draw(scores, rng) for scores in _scores(count, 4, rng)]

    def delivery(fake: bool, rng: Generator) -> Sample:
        [sample] = study(1, rng)
        return Sample(_with_talc(sample.powder, rng), entered=sample.entered) if fake else sample

    return Material(np.linspace(950, 1650, 141), 8.0, 80, 160, study, delivery)


def _from_wavenumbers(high: float, low: float, points: int) -> Floats:
    return (1e7 / np.linspace(high, low, points)).round(3)


MATERIALS = {
    MaterialName.RICE: Material(
        _from_wavenumbers(12000, 4000, 1154), 4.0, 166, 326, _rice_study, _rice_delivery
    ),
    MaterialName.BLACK_RICE: Material(
        _from_wavenumbers(10000, 4000, 1557), 4.0, 142, 142, _black_rice_study, _black_rice_delivery
    ),
    MaterialName.DURUM: Material(
        np.linspace(900, 1700, 228).round(3), 8.0, 23, 71, _durum_study, _durum_delivery
    ),
    MaterialName.WHEAT: _grain(_wheat),
    MaterialName.PADDY: _grain(_paddy),
}
