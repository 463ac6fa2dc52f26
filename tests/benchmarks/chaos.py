"""No result is lost or duplicated by kills of station, broker and hub, nor by broken links."""

import sys
import tempfile
from pathlib import Path

from tests.support.chaos import Chaos

RESULTS, KILLS, LINK_FAULTS = 10_000, 100, 30


def main(seed):
    with tempfile.TemporaryDirectory() as folder:
        outcome = Chaos(Path(folder), RESULTS, seed).run(KILLS, LINK_FAULTS, end_half_open=True)
    print(f"{RESULTS:,} results, {KILLS} kills, {LINK_FAULTS} cut or half-open links, seed {seed}")
    print(f"distinct samples at the hub: {len(set(outcome.samples)):,} (target {RESULTS:,})")
    print(f"lost: {outcome.lost}, duplicated: {outcome.duplicated} (target 0 and 0)")
    print(f"exports with spectra are equal: {outcome.exports_are_equal} (target True)")
    print(f"complete {outcome.recovery_s:.1f} s after both links were left half-open (target 30 s)")


if __name__ == "__main__":
    main(seed=int(sys.argv[1]) if sys.argv[1:] else 1)
