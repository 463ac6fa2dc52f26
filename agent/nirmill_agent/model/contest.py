"""Two models on the same samples, as training finds it and a hub keeps it."""

from typing import Literal

import msgspec

Verdict = Literal["better", "worse", "unclear"]

# A few samples prove nothing, so an error this many times the old one is doubted unproven.
_DOUBTFUL_RATIO = 1.25


class Contest(msgspec.Struct):
    """``verdict`` is of the new model."""

    target: str
    samples: int
    old_rmsep: float
    new_rmsep: float
    old_bias: float
    new_bias: float
    verdict: Verdict

    @property
    def is_doubtful(self) -> bool:
        return self.verdict == "worse" or self.new_rmsep > _DOUBTFUL_RATIO * self.old_rmsep
