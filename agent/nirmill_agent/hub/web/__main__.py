"""The dashboard's process, which the hub starts. It lives as long as its standard input."""

import logging
import os
import signal
import sys
import threading


def main() -> None:
    # Ctrl-C reaches the whole process group; the hub decides when the pages end.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    line = sys.stdin.buffer.readline()
    if line:
        threading.Thread(target=_end_with_hub, daemon=True).start()
        # Imported only now, so that a hub that dies early takes its pages with it at once.
        from nirmill_agent.hub.web.app import serve
        from nirmill_agent.hub.web.process import Setup
        from nirmill_drivers.errors import NirmillError

        logging.basicConfig(format="%(message)s")
        logging.getLogger("nirmill_agent.hub").setLevel(logging.INFO)
        try:
            serve(Setup.decode(line))
        except NirmillError as error:
            logging.error("the dashboard cannot start: %s", error)
            sys.exit(1)


def _end_with_hub() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    main()
