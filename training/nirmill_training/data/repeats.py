"""Which scans are of one physical sample."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from nirmill_drivers.arrays import Floats, Indices
from nirmill_training.validation.folds import link

_REPEAT_SUFFIX = re.compile(r"(?<=.)_\d+$")
_MOST_VALUES_PER_STEM = 5
_MOST_SERIES = 4


def find_repeats(
    samples: Sequence[str], absorbance: Floats, lab: Floats | None = None, exact_ids: bool = False
) -> tuple[Indices, Indices]:
    """Number the physical samples, and the groups of rows that may be one.

    Scans are repeats if they share an id or a spectrum, or if their ids differ only by a trailing
    ``_<digits>`` and their lab values agree. In a numbered series such as ``A_1`` to ``A_48``,
    values also agree by chance, so there only neighbours count as one sample. The groups, which
    keep folds honest, take no such risk. Without lab values, ``exact_ids`` ignores suffixes.
    """
    keyings: list[Iterable[Hashable | None]] = [
        [sample or None for sample in samples],
        [hash(scan.tobytes()) for scan in absorbance],
    ]
    stems = sample_stems(samples, lab)
    if lab is None:
        repeats = link(*keyings, [None if exact_ids else stem or None for stem in stems])
        return repeats, repeats
    bare = [_REPEAT_SUFFIX.sub("", sample) for sample in samples]
    changes = np.diff(np.nan_to_num(lab), axis=0, prepend=0).any(axis=1)
    runs = list(zip(bare, np.cumsum(changes).tolist(), strict=True))
    repeats = link(*keyings, *_agreeing(stems, lab), *_agreeing(runs, lab))
    return repeats, link(repeats.tolist(), *_agreeing(bare, lab))


def sample_stems(samples: Sequence[str], lab: Floats | None) -> list[str]:
    """Drop a trailing ``_<digits>`` from each id, unless it numbers a series of samples."""
    stems = [_REPEAT_SUFFIX.sub("", sample) for sample in samples]
    kinds = samples if lab is None else [row.tobytes() for row in np.nan_to_num(lab)]
    per_stem = Counter(stem for stem, _ in set(zip(stems, kinds, strict=True)))
    most = _MOST_VALUES_PER_STEM
    if lab is None:
        # A few stems name brands or batches; many name samples.
        most = len(samples) if len(per_stem) > _MOST_SERIES else len(per_stem)
    return [
        stem if per_stem[stem] <= most else sample
        for stem, sample in zip(stems, samples, strict=True)
    ]


def _agreeing(names: Sequence[Hashable], lab: Floats) -> list[list[Hashable | None]]:
    # A blank agrees with anything, so compare on each set of columns that some row has.
    return [
        [
            (name, *values) if values.size and np.isfinite(values).all() else None
            for name, values in zip(names, lab[:, known], strict=True)
        ]
        for known in np.unique(np.isfinite(lab), axis=0)
    ]
