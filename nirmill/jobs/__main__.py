"""One job of a hub, which starts this process. It lives as long as its standard input."""

import os
import shutil
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

_LOWEST_PRIORITY = 19


def main(folder: str) -> None:
    os.nice(_LOWEST_PRIORITY)
    # If memory runs out, Linux is to end this process and not the collector.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    line = sys.stdin.buffer.readline()
    threading.Thread(target=_end_with_hub, args=(folder,), daemon=True).start()
    # Imported only now, so that the slow imports already give way and can be cancelled.
    from nirmill.jobs import checking, exploring, lab_entry, making, ring, selecting
    from nirmill.jobs.work import perform
    from nirmill_agent.hub.jobs.child import Briefing

    steps = {
        "select": selecting.select,
        "lab": lab_entry.enter,
        "check": checking.check,
        "compare": checking.compare,
        "adjust": making.adjust,
        "train": making.train,
        "ring": ring.ring_test,
        "explore": exploring.explore,
    }
    # Uploads are written here, so that messages call them by their own names.
    os.chdir(folder)
    perform(Briefing.decode(line), steps)


def _end_with_hub(folder: str) -> None:
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(folder, ignore_errors=True)
    # The hub has made this process the leader of a group, which holds its workers.
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(sys.argv[1])
