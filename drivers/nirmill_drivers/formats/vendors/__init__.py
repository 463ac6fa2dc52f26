"""Formats that an instrument maker or a standard defines.

The registry reports any `ValueError` or other parser error of these readers as a damaged file.
"""

import math
from collections.abc import Iterable


def lab_cells(values: Iterable[float], digits: int = 15) -> list[str]:
    """Spell the lab values of FOSS and BUCHI programs, which write zero where there is none."""
    return [f"{value:.{digits}g}" if value and math.isfinite(value) else "" for value in values]
