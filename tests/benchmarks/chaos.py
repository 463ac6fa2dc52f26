"""No result or lot is lost or duplicated by kills of any part, nor by broken links.

Arguments: the seed, and "sqlite" or "postgresql" (default: both). PostgreSQL is killed too.
"""

import sys
import tempfile
from pathlib import Path

from tests.support.chaos import PROBES, Chaos

RESULTS, KILLS, LINK_FAULTS = 9_999, 100, 30


def main(seed="1", *databases):
    for database in databases or ("sqlite", "postgresql"):
        with tempfile.TemporaryDirectory() as folder:
            chaos = Chaos(Path(folder), RESULTS, int(seed), postgresql=database == "postgresql")
            outcome = chaos.run(KILLS, LINK_FAULTS, end_half_open=True)
        print(f"{database}: {KILLS} kills, {LINK_FAULTS} cut or half-open links, seed {seed}")
        print(f"  results at the hub: {len(outcome.samples):,} (target {RESULTS:,})")
        print(f"  lots at the hub: {len(outcome.lots):,} (target {RESULTS // PROBES:,})")
        print(f"  lost: {outcome.lost}, duplicated: {outcome.duplicated} (target 0 and 0)")
        print(f"  exports of results and of lots are equal: {outcome.exports_are_equal}")
        print(
            f"  complete {outcome.recovery_s:.1f} s after both links fell half-open (target 30 s)"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
