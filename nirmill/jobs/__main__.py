"""One job of a hub, which starts this process. It lives as long as its standard input."""

import os
import shutil
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

_LOWEST_PRIORITY = 19


def main(folder: str, database: str, job_id: str) -> None:
    os.nice(_LOWEST_PRIORITY)
    # If memory runs out, Linux is to end this process and not the collector.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    threading.Thread(target=_end_with_hub, args=(folder,), daemon=True).start()
    # Imported only now, so that the slow imports run at low priority and can be cancelled.
    from nirmill.jobs import checking, lab_entry, making, recent_scans
    from nirmill.jobs.work import perform
    from nirmill_agent.hub.store.database import Location

    steps = {
        "select": recent_scans.select,
        "lab": lab_entry.enter,
        "check": checking.check,
        "compare": checking.compare,
        "adjust": making.adjust,
        "train": making.train,
        "ring": making.ring_test,
        "explore": recent_scans.explore,
    }
    # Uploads are written here, so that messages call them by their own names.
    os.chdir(folder)
    perform(Location.of(database), int(job_id), steps)


def _end_with_hub(folder: str) -> None:
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(folder, ignore_errors=True)
    # The hub has made this process the leader of a group, which holds its workers.
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(*sys.argv[1:])
