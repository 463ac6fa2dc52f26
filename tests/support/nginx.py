"""nginx as a TLS proxy on loopback, set up as docs/security.md says."""

import subprocess

from tests.support.daemon import Daemon
from tests.support.tools import free_port, is_listening, need_tool, wait_until


class TlsProxy(Daemon):
    def __init__(self, folder, port, certificate, key):
        self.port, self.log = free_port(), folder / "nginx.log"
        self.url = f"https://127.0.0.1:{self.port}"
        self._config = folder / "nginx.conf"
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        self._config.write_text(f"""
            daemon off; master_process off; pid {folder}/nginx.pid; events {{}}
            http {{
                access_log off; {" ".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)}
                server {{
                    listen 127.0.0.1:{self.port} ssl;
                    ssl_certificate {certificate}; ssl_certificate_key {key};
                    client_max_body_size 300m;
                    location / {{
                        proxy_pass http://127.0.0.1:{port};
                        proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
                    }}
                }}
            }}""")

    def __enter__(self):
        self.process = subprocess.Popen([need_tool("nginx"), "-e", self.log, "-c", self._config])
        wait_until(lambda: self.process.poll() is not None or is_listening(self.port), "nginx")
        assert self.process.poll() is None, self.log.read_text()
        return self
