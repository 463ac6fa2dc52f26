"""One process of a mill: a ``nirmill`` command that lives as long as its standard input."""

import os
import signal
import sys
import threading
import time
from pathlib import Path

from nirmill.cli.main import main

_STOP_S = 10.0


def _end_with_supervisor() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_STOP_S)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_end_with_supervisor, daemon=True).start()
    fault_file = Path(sys.argv.pop(1))
    try:
        main()
    except SystemExit as end:
        if isinstance(end.code, str):
            fault_file.write_text(end.code.removeprefix("nirmill: "), encoding="utf-8")
        raise
