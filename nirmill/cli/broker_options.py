"""The command-line options that say how to reach the broker."""

import inspect
from pathlib import Path
from typing import Annotated

import typer

from nirmill.cli.option_groups import option_group
from nirmill_agent.mqtt import BrokerSettings, read_secret
from nirmill_agent.mqtt.settings import PASSWORD_VARIABLE


def _settings(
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
with_broker = option_group("broker", inspect.signature(_settings).parameters, _settings)
