"""The options that say how to reach the broker, and where the dashboard listens."""

import inspect
from pathlib import Path
from typing import Annotated

import typer

from nirmill.cli.options import option_group
from nirmill_agent.hub.web.access import Access
from nirmill_agent.mqtt import BrokerSettings, read_secret
from nirmill_agent.mqtt.settings import PASSWORD_VARIABLE


def _broker(
    mqtt: Annotated[
        str, typer.Option(metavar="URL", help="The broker: mqtt://HOST:PORT, or mqtts:// for TLS.")
    ] = "mqtt://127.0.0.1:1883",
    mqtt_ca: Annotated[
        Path | None, typer.Option(help="The authority that signed the broker's certificate.")
    ] = None,
    mqtt_cert: Annotated[Path | None, typer.Option(help="A client certificate.")] = None,
    mqtt_key: Annotated[Path | None, typer.Option(help="The client certificate's key.")] = None,
    mqtt_user: Annotated[str | None, typer.Option(help="The account at the broker.")] = None,
    mqtt_password_file: Annotated[
        Path | None, typer.Option(help=f"Holds its password; or set {PASSWORD_VARIABLE}.")
    ] = None,
    mqtt_allow_clear_password: Annotated[
        bool,
        typer.Option(
            "--mqtt-allow-clear-password", help="Send the password to another host without TLS."
        ),
    ] = False,
    mqtt_client_id: Annotated[
        str | None, typer.Option(help="A fixed client id, for brokers that demand one.")
    ] = None,
    mqtt_publishes_per_s: Annotated[
        float | None, typer.Option(help="The broker's limit on messages, if it has one.")
    ] = None,
) -> BrokerSettings:
    wanted = mqtt_user or mqtt_password_file
    password = read_secret(mqtt_password_file, PASSWORD_VARIABLE) if wanted else None
    return BrokerSettings(
        *(mqtt, mqtt_ca, mqtt_cert, mqtt_key, mqtt_user, password, mqtt_allow_clear_password),
        client_id=mqtt_client_id,
        publishes_per_s=mqtt_publishes_per_s,
    )


#: Replaces a command's ``broker: BrokerSettings`` parameter with the ``--mqtt`` options.
with_broker = option_group("broker", inspect.signature(_broker).parameters, _broker)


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
