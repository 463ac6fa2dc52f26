"""Whether a new model can take an old one's place without changing what results mean."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from nirmill_agent.model import Model, Prediction
from nirmill_agent.model.card import usual_error
from nirmill_agent.protocol.results import Spectrum
from nirmill_drivers.errors import InputError

# Each of two sound models may be wrong on one sample in twenty; this is twice their sum.
_MOST_CHANGED_SHARE = 0.2


class ChangeOfTerms(NamedTuple):
    """``was_stated`` is False if the old model left open what the new one states."""

    text: str
    was_stated: bool


def changes_of_terms(old: Model, new: Model, limited: Iterable[str]) -> Iterator[ChangeOfTerms]:
    """A limit holds only in the unit and basis that it was written for. Unknown is not equal."""
    for target in sorted(set(limited) & set(old.targets) & set(new.targets)):
        before, after = old.card["targets"][target], new.card["targets"][target]
        for what, was, now in (
            ("unit", before["unit"], after["unit"]),
            ("moisture basis", before["moisture_basis"], after["moisture_basis"]),
        ):
            if was != now:
                first, second = ("none stated" if each is None else each for each in (was, now))
                text = f"{target} has a limit, but its {what} would change from {first} to {second}"
                yield ChangeOfTerms(text, was is not None)


def disagreements(
    old: Model, new: Model, scans: Sequence[Spectrum], serial: str | None
) -> list[str]:
    """Say where two models differ by more than their errors, on scans that the old one accepts."""
    pairs = []
    for scan in scans:
        absorbance, axis = np.array([scan["absorbance"]], float), np.array(scan["wavelengths_nm"])
        with suppress(InputError):
            [before], [after] = (it.predict(absorbance, axis, None, [serial]) for it in (old, new))
            if before.status == "ok":
                pairs.append((before, after))
    found = []
    for target in (each for each in old.targets if each in new.targets):
        values = np.array([[each.values[target].value for each in pair] for pair in pairs], float)
        changes = [after - before for before, after in values if math.isfinite(after)]
        allowed = math.hypot(*(usual_error(model.card, target, serial) for model in (old, new)))
        if changes and (rms := math.sqrt(np.mean(np.square(changes)))) > allowed:
            found.append(
                f"{target} differs by {rms:.3g} (RMS; {np.mean(changes):+.3g} on average), "
                f"where the two models' errors explain {allowed:.3g}"
            )
    flagged = sum(after.status != "ok" for _, after in pairs)
    classed = sum(
        after.status == "ok" and _class(before) != _class(after) for before, after in pairs
    )
    for count, what in ((flagged, "become outliers"), (classed, "get another verdict or identity")):
        if count > max(1, _MOST_CHANGED_SHARE * len(pairs)):
            found.append(f"{count} {what}")
    return [f"on the station's last {len(pairs)} scans, {'; '.join(found)}"] if found else []


def _class(prediction: Prediction) -> tuple[object, object]:
    verdict, identity = prediction.authenticity, prediction.identity
    return verdict and verdict.verdict, identity and identity.name
