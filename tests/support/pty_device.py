"""A serial device on a real pseudo-terminal, which can be unplugged and plugged in again."""

import os
import select
import threading
import tty
from pathlib import Path


class PtyDevice:
    """Appears as ttyUSB0, ttyUSB1 ... in a folder; ``port`` is the pattern that finds it.

    ``respond`` is called with the bytes that the host sends, on a thread of its own.
    """

    def __init__(self, folder: Path, respond=lambda data: None):
        folder.mkdir(parents=True, exist_ok=True)
        self.port = str(folder / "ttyUSB*")
        self.path = None
        self._folder, self._respond = folder, respond
        self._plugged = 0
        self._thread = None
        self._pulled = threading.Event()
        self.plug()

    @property
    def is_plugged(self):
        return not self._pulled.is_set()

    def plug(self):
        """Come back under the next name."""
        self.unplug()
        self._master, slave = os.openpty()
        tty.setraw(slave)
        self.path = self._folder / f"ttyUSB{self._plugged}"
        self.path.symlink_to(os.ttyname(slave))
        self._plugged += 1
        self._pulled.clear()
        self._thread = threading.Thread(target=self._serve, args=(slave,), daemon=True)
        self._thread.start()

    def unplug(self):
        """May be called from ``respond``."""
        self._pulled.set()
        if self._thread not in (None, threading.current_thread()):
            self._thread.join()

    def send(self, data):
        os.write(self._master, data)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.unplug()

    def _serve(self, slave):
        try:
            while not self._pulled.is_set():
                if select.select([self._master], [], [], 0.02)[0]:
                    self._respond(os.read(self._master, 4096))
        finally:
            self.path.unlink()
            os.close(self._master)
            os.close(slave)
