"""A loopback proxy, with which a test cuts the network between two real programs."""

import socket
import threading
from contextlib import suppress


class Cable:
    """Passes bytes on to ``port``. A cut gives no notice: connections stay open, and go silent."""

    def __init__(self, port):
        self._target = ("127.0.0.1", port)
        self._server = socket.create_server(("127.0.0.1", 0))
        self.port = self._server.getsockname()[1]
        self._sockets = []
        self._is_cut = False
        #: Bytes towards the target that hold this cut the cable, and are lost.
        self.cut_at = None
        #: Bytes towards the target that hold this pass, but their connection brings no answer.
        self.lose_answer_to = None

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._close(self._server, *self._sockets)

    def cut(self):
        self._is_cut = True

    def mend(self):
        """What was sent meanwhile is lost, so the old connections end."""
        self._is_cut, self.cut_at = False, None
        old, self._sockets = self._sockets, []
        self._close(*old)

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._server.accept()
                try:
                    far = socket.create_connection(self._target)
                except OSError:
                    near.close()
                    continue
                self._sockets += near, far
                deaf = threading.Event()
                for ends in ((near, far, deaf, True), (far, near, deaf, False)):
                    threading.Thread(target=self._pass_on, args=ends, daemon=True).start()

    def _pass_on(self, source, sink, deaf, is_outward):
        with suppress(OSError):
            while chunk := source.recv(1 << 16):
                if is_outward and self.cut_at and self.cut_at in chunk:
                    self.cut()
                if is_outward and self.lose_answer_to and self.lose_answer_to in chunk:
                    deaf.set()
                if not self._is_cut and (is_outward or not deaf.is_set()):
                    sink.sendall(chunk)
        if not (self._is_cut or deaf.is_set()):
            self._close(source, sink)

    @staticmethod
    def _close(*sockets):
        for each in sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
