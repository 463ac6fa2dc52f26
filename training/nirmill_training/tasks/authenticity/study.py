"""From labelled scans to a validated authenticity model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from nirmill_agent.csv_table import Cell
from nirmill_drivers.arrays import Floats, Indices, Mask
from nirmill_drivers.errors import InputError
from nirmill_drivers.spectra import Spectra
from nirmill_training.data.dataset import Dataset, Suspect
from nirmill_training.data.lab_values import cells
from nirmill_training.data.screening import screen_scans
from nirmill_training.estimators.preprocessing import SNV
from nirmill_training.estimators.sampling import kennard_stone
from nirmill_training.model_file.guarded import GuardedModel
from nirmill_training.model_file.output_stage import OutputStage
from nirmill_training.model_file.writing import base_card, export, training_record
from nirmill_training.parallel import run_all
from nirmill_training.tasks.authenticity.methods import OneClassMethod
from nirmill_training.tasks.authenticity.scorer import in_row_order
from nirmill_training.validation.folds import grouped_folds, n_groups
from nirmill_training.validation.guards import limits_from
from nirmill_training.validation.intervals import samples_needed
from nirmill_training.validation.metrics import group_means, proportion_interval
from nirmill_training.validation.nested import MIN_SAMPLES
from nirmill_training.wording import listing

# The score decides on authenticity. The guards only keep gross faults from reading `ok`.
_GROSS = 20.0


@dataclass(frozen=True)
class Rate:
    """The share of samples judged rightly, with its exact 95% interval."""

    rate: float
    low: float
    high: float
    samples: int


@dataclass(frozen=True)
class Outcome:
    """Scores of scans that the model judging them had not seen."""

    scores: Floats
    is_genuine: Mask
    repeats: Indices

    COLUMNS: ClassVar = ("figure", "rate", "low", "high", "samples")

    @classmethod
    def of(cls, outputs: Mapping[str, NDArray[Any]], scans: Labelled) -> Outcome:
        # A flagged scan is suspect whatever its score.
        scores = np.maximum(outputs["score"], 2.0 * (outputs["flags"] > 0))[:, 0]
        return cls(scores, scans.is_genuine, scans.data.repeats)

    @property
    def sensitivity(self) -> Rate | None:
        return self._rate(self.scores <= 1, self.is_genuine)

    @property
    def specificity(self) -> Rate | None:
        return self._rate(self.scores > 1, ~self.is_genuine)

    def _rate(self, right: Mask, rows: Mask) -> Rate | None:
        if not rows.any():
            return None
        shares = group_means(right[rows].astype(float), self.repeats[rows])
        return Rate(
            float(shares.mean()), *proportion_interval(shares.sum(), len(shares)), len(shares)
        )

    def figures(self) -> dict[str, dict[str, float] | None]:
        rates = {"sensitivity": self.sensitivity, "specificity": self.specificity}
        return {name: asdict(rate) if rate else None for name, rate in rates.items()}

    def rows(self) -> list[list[Cell]]:
        return [[name, *rate.values()] for name, rate in self.figures().items() if rate]


@dataclass(frozen=True)
class Labelled:
    data: Dataset
    is_genuine: Mask

    def take(self, rows: Indices | Mask) -> Labelled:
        return Labelled(self.data.take(rows), self.is_genuine[rows])


@dataclass(frozen=True)
class Trial:
    method: OneClassMethod
    settings: dict[str, Any]
    model: GuardedModel
    held_out: Outcome
    tested: Outcome | None


@dataclass(frozen=True)
class Study:
    """``trials`` has the chosen method first, then those tried beside it."""

    training: Labelled
    test: Labelled | None
    trials: list[Trial]
    suspects: list[Suspect]

    def export(self, name: str, genuine: str | None) -> bytes:
        data, chosen = self.training.data, self.trials[0]
        card = base_card(data.take(self.training.is_genuine), chosen.method.name, self.suspects)
        card["kind"] = "authenticity"
        card["simulated"] = data.simulated
        # Known fakes were learnt from too, so a later validation must recognise them.
        card["training"] = training_record(data, self.suspects)
        card["authenticity"] = {
            "name": name,
            "genuine": genuine,
            "false_reject_rate": chosen.method.false_reject_rate,
            "settings": chosen.settings,
            **chosen.held_out.figures(),
            "test": chosen.tested and chosen.tested.figures(),
        }
        return export(chosen.model, card, data.absorbance)


def genuine_rows(scans: Spectra, rule: str | None) -> tuple[Spectra, Mask]:
    """Apply ``COLUMN=VALUE``. A row with no label is neither genuine nor fake, and is dropped."""
    if rule is None:
        return scans, np.ones(len(scans), dtype=bool)
    column, equals, value = rule.partition("=")
    if not equals or not value.strip():
        raise InputError(f"--genuine {rule}: write COLUMN=VALUE, such as brand=A")
    labels = np.array([cell.casefold() for cell in cells(scans, column.strip())])
    return scans.take(labels != ""), labels[labels != ""] == value.strip().casefold()


def require_genuine(labelled: Labelled, rule: str | None, rate: float) -> None:
    scans = labelled.data.scans
    if rule and not labelled.is_genuine.any():
        values = listing(cells(scans, rule.partition("=")[0].strip()))
        raise InputError(f"{scans.origin}: no row has {rule}; that column holds: {values}")
    n = n_groups(labelled.data.groups[labelled.is_genuine])
    if n < (needed := max(MIN_SAMPLES, samples_needed(rate))):
        merged = n < len(
            {labelled.data.samples[row] for row in np.flatnonzero(labelled.is_genuine).tolist()}
        )
        raise InputError(
            f"{scans.origin}: a false-reject rate of {rate * 100:g}% needs at least {needed} "
            f"independent genuine samples, and there are {n}"
            + (" (ids like X_1 and X_2 count once, but not with --group sample)" if merged else "")
            + "; scan more samples"
            + (
                f", or pass --false-reject {np.ceil(100 / (n + 1)) / 100:g}"
                if n >= MIN_SAMPLES
                else ""
            )
        )


def split_kennard_stone(labelled: Labelled, n_train: int) -> tuple[Labelled, Labelled]:
    """Train on the ``n_train`` genuine samples that span the class; test on all other rows."""
    genuine = labelled.take(labelled.is_genuine).data.without_unusable()[0]
    spectra = group_means(SNV().fit_transform(genuine.absorbance), genuine.groups)
    chosen = np.unique(genuine.groups)[kennard_stone(spectra, n_train)]
    train = np.isin(labelled.data.groups, chosen) & labelled.is_genuine
    if train.all():
        raise InputError(f"--kennard-stone {n_train} leaves no sample to test on; ask for fewer")
    return labelled.take(train), labelled.take(~train)


def run_study(
    training: Labelled, methods: Sequence[OneClassMethod], test: Labelled | None = None
) -> Study:
    """Fit each method, and validate it with everything chosen inside the outer folds."""
    method = methods[0]
    screened = screen_scans(training.take(training.is_genuine).data, method.seed)
    kept = np.isin(training.data.rows, screened.data.rows)
    training = training.take(kept | (~training.is_genuine & training.data.usable))
    require_genuine(training, None, method.false_reject_rate)
    data, is_genuine = training.data, training.is_genuine

    splits = grouped_folds(data.groups, 10 if data.n_samples <= 150 else 5, method.seed)
    jobs = [
        (each, data.absorbance[rows], is_genuine[rows], data.groups[rows])
        for each in methods
        for rows in (np.arange(len(data)), *(train for train, _ in splits))
    ]
    results = iter(run_all(OneClassMethod.fit, jobs, data.absorbance.size))
    stage = OutputStage(_GROSS * limits_from(screened.distances))
    test = test and test.take(test.data.usable)
    trials = []
    for each in methods:
        fitted = next(results)
        scores = [next(results).scorer.predict(data.absorbance[rows]) for _, rows in splits]
        model = GuardedModel([fitted.scorer], screened.guard, stage)
        held_out = Outcome(in_row_order(scores, splits), is_genuine, data.repeats)
        tested = Outcome.of(model.outputs(test.data.absorbance), test) if test else None
        trials.append(Trial(each, fitted.settings, model, held_out, tested))
    return Study(training, test, trials, screened.suspects)
