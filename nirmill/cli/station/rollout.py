"""The commands that sign models and send them to stations."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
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
    bool,
    typer.Option(
        "--yes", help="Agree to replace a unit's own model, or one that answers otherwise."
    ),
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
    _roll_out(
        Order(read_private_key(key), content, outputs, product, slot, yes, yes, wait), to, broker
    )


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
    _roll_out(
        Order(read_private_key(key), None, frozenset(), product, slot, yes, yes, wait), to, broker
    )


def _roll_out(order: Order, to: list[str], broker: BrokerSettings) -> None:
    addresses = list(dict.fromkeys(Address.parse(name) for each in to for name in each.split(",")))
    # The fleet closes first, which ends the deliveries' waits after Ctrl-C.
    with ThreadPoolExecutor(_AT_ONCE) as pool, Fleet(broker, addresses) as fleet:
        fleet.link.wait_connected()
        deliveries = [Delivery(fleet, address, order) for address in addresses]
        # Each thread gets this one's context, and so spells options as flags.
        running = [pool.submit(copy_context().run, delivery.run) for delivery in deliveries]
        outcomes = [each.result() for each in running]
        for index, delivery in enumerate(deliveries):
            while delivery.agreed and _is_confirmed(outcomes[index]):
                delivery = Delivery(fleet, addresses[index], delivery.agreed)
                outcomes[index] = delivery.run()
    print_table(Outcome._fields, outcomes)
    if failed := [outcome for outcome in outcomes if outcome.outcome != "active"]:
        raise NirmillError(
            f"{len(failed)} of {len(outcomes)} stations did not switch; "
            f"{failed[0].station}: {failed[0].detail}"
            + (" (--yes)" if failed[0].outcome == "unconfirmed" else "")
        )


def _is_confirmed(outcome: Outcome) -> bool:
    question = f"{outcome.station}: {outcome.detail.rpartition(';')[0]}. Switch even so?"
    return sys.stdin.isatty() and typer.confirm(question, err=True)
