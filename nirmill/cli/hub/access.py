"""The command-line options that say where the dashboard listens."""

import inspect
from pathlib import Path
from typing import Annotated

import typer

from nirmill.cli.option_groups import option_group
from nirmill_agent.hub.web.access import Access


def _access(
    port: Annotated[int, typer.Option(min=0, max=65535, help="The dashboard's port.")] = 8080,
    host: Annotated[
        str, typer.Option(help="Where it listens. Beyond loopback it needs accounts and TLS.")
    ] = "127.0.0.1",
    hostname: Annotated[
        list[str] | None, typer.Option(help="A name under which browsers reach it; repeatable.")
    ] = None,
    tls_cert: Annotated[Path | None, typer.Option(help="Its certificate.")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="That certificate's key.")] = None,
    behind_tls_proxy: Annotated[
        bool, typer.Option("--behind-tls-proxy", help="A proxy in front of it provides TLS.")
    ] = False,
) -> Access:
    return Access(host, port, tuple(hostname or ()), tls_cert, tls_key, behind_tls_proxy)


#: Replaces a command's ``access: Access`` parameter with ``--port`` and the others.
with_access = option_group("access", inspect.signature(_access).parameters, _access)
