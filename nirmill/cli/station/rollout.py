"""The commands that sign models and send them to stations."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from nirmill.cli.broker_options import with_broker
from nirmill.cli.options import ModelFile
from nirmill.cli.output import print_table
from nirmill_agent.model import Model
from nirmill_agent.model.runtime import read_model_file
from nirmill_agent.mqtt import BrokerSettings
from nirmill_agent.mqtt.command_client import Address
from nirmill_agent.mqtt.rollout.delivery import Delivery, Order, Outcome
from nirmill_agent.mqtt.rollout.fleet import Fleet
from nirmill_agent.protocol.signatures.signing import create_key, read_private_key
from nirmill_drivers.audience import note
from nirmill_drivers.errors import NirmillError

_AT_ONCE = 32

To = Annotated[
    list[str], typer.Option(metavar="SITE/STATION", help="A station; repeat it for several.")
]
Key = Annotated[Path, typer.Option(help="The private key from nirmill keygen.")]
Product = Annotated[str | None, typer.Option(help="The product, if several could be meant.")]
Slot = Annotated[
    str | None, typer.Option(help="The configured model's file name without .onnx, likewise.")
]
Yes = Annotated[
    bool, typer.Option("--yes", help="Also replace a unit's own adjusted or transferred model.")
]
Wait = Annotated[
    float, typer.Option(min=0, max=86400, help="Seconds to wait for a station that drops out.")
]


def keygen(
    file: Annotated[Path, typer.Argument(metavar="[KEY]", help="Where to write it.")] = Path(
        "rollout.key"
    ),
) -> None:
    """Make an Ed25519 key for signing models, and its public half for the stations."""
    public = create_key(file)
    print(public)
    note(
        f"Keep {file} secret. Copy {public} to each station, and add to its configuration:\n"
        f'[rollout]\npublic_keys = ["{public.name}"]'
    )


@with_broker
def push(
    file: ModelFile,
    to: To,
    broker: BrokerSettings,
    key: Key = Path("rollout.key"),
    product: Product = None,
    slot: Slot = None,
    yes: Yes = False,
    wait: Wait = 30,
) -> None:
    """Sign a model and send it to stations, in place of the one with the same targets.

    Each station verifies and tests it, and keeps its old model on any failure.
    """
    content = read_model_file(file)
    outputs = frozenset(Model(content, str(file)).outputs)
    _roll_out(Order(read_private_key(key), content, outputs, product, slot, yes, wait), to, broker)


@with_broker
def rollback(
    to: To,
    broker: BrokerSettings,
    key: Key = Path("rollout.key"),
    product: Product = None,
    slot: Slot = None,
    yes: Yes = False,
    wait: Wait = 30,
) -> None:
    """Return stations to the model that they had before the last push. This too is signed."""
    _roll_out(Order(read_private_key(key), None, frozenset(), product, slot, yes, wait), to, broker)


def _roll_out(order: Order, to: list[str], broker: BrokerSettings) -> None:
    addresses = list(dict.fromkeys(Address.parse(name) for each in to for name in each.split(",")))
    # The fleet closes first, which ends the deliveries' waits after Ctrl-C.
    with ThreadPoolExecutor(_AT_ONCE) as pool, Fleet(broker, addresses) as fleet:
        fleet.link.wait_connected()
        outcomes = list(pool.map(lambda address: Delivery(fleet, address, order).run(), addresses))
        for index, outcome in enumerate(outcomes):
            if _is_confirmed(outcome):
                agreed = replace(order, replace_own=True)
                outcomes[index] = Delivery(fleet, addresses[index], agreed).run()
    print_table(Outcome._fields, outcomes)
    if failed := [outcome for outcome in outcomes if outcome.outcome != "active"]:
        raise NirmillError(
            f"{len(failed)} of {len(outcomes)} stations did not switch; "
            f"{failed[0].station}: {failed[0].detail}"
        )


def _is_confirmed(outcome: Outcome) -> bool:
    if outcome.outcome != "unconfirmed" or not sys.stdin.isatty():
        return False
    question = f"{outcome.station} has its own adjusted or transferred model. Replace it?"
    return typer.confirm(question, err=True)
