"""An HTTP server and an SMTP server on loopback, which keep what a hub sends them."""

import email
import email.policy
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from tests.support.tools import free_port


class HttpReceiver:
    """Answers with ``status``, or not at all while that is None. ``taken`` has what got a 200.

    ``status`` may be a function of the body. With ``stalls``, the answer's body never comes.
    """

    def __init__(self, status=200, headers=(), stalls=False, certificate=None):
        self.status, self.attempts, self.taken = status, [], []
        receiver, self._closed = self, threading.Event()

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_POST(self):
                request = (self.headers, self.rfile.read(int(self.headers["Content-Length"])))
                status = (
                    receiver.status(request[1]) if callable(receiver.status) else receiver.status
                )
                if status == 200:
                    receiver.taken.append(json.loads(request[1]))
                receiver.attempts.append(request)
                if status is None:
                    receiver._closed.wait()
                    return
                self.send_response(status)
                self.send_header("Location", f"{receiver.url}elsewhere")
                for header in headers:
                    self.send_header(*header)
                self.send_header("Content-Length", str(int(stalls)))
                self.end_headers()
                if stalls:
                    receiver._closed.wait()

            def do_GET(self):
                self.send_response(200)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.url = f"http{'s' * bool(certificate)}://{self.address}/"
        if certificate:
            (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(*certificate)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()


class MailReceiver:
    """Knows no address that starts with "nobody". With a ``password``, it checks logins."""

    def __init__(self, password=None):
        self.mails = []
        self._server = Controller(
            self,
            hostname="127.0.0.1",
            port=free_port(),
            ready_timeout=60,
            auth_require_tls=False,
            authenticator=lambda *given: AuthResult(
                success=given[-1].password.decode() == password, handled=False
            ),
        )
        self.address = f"127.0.0.1:{self._server.port}"
        self.url = (
            f"mailto://127.0.0.1:{self._server.port}?from=hub@mill.example&to=lab@mill.example"
        )

    async def handle_RCPT(self, _server, _session, envelope, address, _options):
        if address.startswith("nobody"):
            return "550 no such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, _server, _session, envelope):
        self.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop()
