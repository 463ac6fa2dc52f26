"""An HTTP server and an SMTP server on loopback, which keep what a hub sends them."""

import email
import email.policy
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller

from tests.support.tools import free_port


class HttpReceiver:
    """Answers with ``status``, or not at all while that is None. ``taken`` has what got a 200."""

    def __init__(self, status=200):
        self.status, self.attempts, self.taken = status, [], []
        receiver, self._closed = self, threading.Event()

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_POST(self):
                request = (self.headers, self.rfile.read(int(self.headers["Content-Length"])))
                status = receiver.status
                if status == 200:
                    receiver.taken.append(json.loads(request[1]))
                receiver.attempts.append(request)
                if status is None:
                    receiver._closed.wait()
                    return
                self.send_response(status)
                self.send_header("Location", f"{receiver.url}elsewhere")
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.url = f"http://{self.address}/"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()


class MailReceiver:
    def __init__(self):
        self.mails = []
        self._server = Controller(self, hostname="127.0.0.1", port=free_port(), ready_timeout=60)
        self.url = (
            f"mailto://127.0.0.1:{self._server.port}?from=hub@mill.example&to=lab@mill.example"
        )

    async def handle_DATA(self, _server, _session, envelope):
        self.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop()
