"""The commands that sign products and models, and send them to stations."""

import getpass
import sys
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from nirmill.cli.network_options import with_broker
from nirmill.cli.output import print_table
from nirmill_agent.codes import plain_text, product_named
from nirmill_agent.model import Model
from nirmill_agent.model.runtime import read_model_file
from nirmill_agent.mqtt import BrokerSettings
from nirmill_agent.mqtt.command_client import Address
from nirmill_agent.mqtt.fleet import Fleet
from nirmill_agent.mqtt.push import Delivery, Order, Outcome
from nirmill_agent.protocol.signing import create_key, read_private_key
from nirmill_agent.station.config.settings import read_products
from nirmill_drivers.audience import note
from nirmill_drivers.errors import InputError, NirmillError
from nirmill_drivers.problems import Problem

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
Why = Annotated[str, typer.Option(help="The reason, for the stations' records.")]
Wait = Annotated[
    float, typer.Option(min=0, max=86400, help="Seconds to wait for a station that is away.")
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
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A model, or a .toml file of products.")
    ],
    to: To,
    broker: BrokerSettings,
    key: Key = Path("rollout.key"),
    product: Product = None,
    slot: Slot = None,
    why: Why = "",
    keep_models: Annotated[
        bool, typer.Option("--keep-models", help="Send only the rules of the file's products.")
    ] = False,
    yes: Yes = False,
    wait: Wait = 30,
) -> None:
    """Sign the products of a file, or one model, and send that to stations.

    A model takes the place of the one with the same targets. Each station verifies and tests what
    it gets, and keeps what it had on any failure.
    """
    order = _order(key, product, slot, why, yes, wait)
    if file.suffix.casefold() == ".toml":
        _roll_out(list(_of_products(order, file, keep_models)), to, broker)
    else:
        content = read_model_file(file)
        outputs = frozenset(Model(content, str(file)).outputs)
        _roll_out([replace(order, content=content, outputs=outputs)], to, broker)


@with_broker
def rollback(
    to: To,
    broker: BrokerSettings,
    key: Key = Path("rollout.key"),
    product: Product = None,
    slot: Slot = None,
    why: Why = "",
    yes: Yes = False,
    wait: Wait = 30,
) -> None:
    """Return stations to what they had before a product's last push. This too is signed."""
    _roll_out([_order(key, product, slot, why, yes, wait)], to, broker)


def _order(
    key: Path, product: str | None, slot: str | None, why: str, yes: bool, wait_s: float
) -> Order:
    why = why and plain_text(why, "--why")
    order = Order(read_private_key(key), product=product, slot=slot, by=getpass.getuser(), why=why)
    return replace(order, replace_own=yes, accept_change=yes, wait_s=wait_s)


def _of_products(order: Order, file: Path, keep_models: bool) -> Iterator[Order]:
    """Whatever no station could run is refused here, before any of them has changed."""
    tables = read_products(file)
    if not order.why or order.slot:
        raise InputError("push_needs_why", "a push of products takes --why, and no --slot")
    for name in [product_named(order.product, tables)] if order.product else tables:
        table, models = tables[name], None
        if not keep_models:
            models = {slot: read_model_file(path) for slot, path in table.files.items()}
            loaded = [Model(models[slot], str(path)) for slot, path in table.files.items()]
            try:
                table.check_with(name, loaded)
            except InputError as error:
                raise InputError(Problem.at(file, error)) from None
        yield replace(order, product=name, rules=table.table, models=models)


def _roll_out(orders: list[Order], to: list[str], broker: BrokerSettings) -> None:
    addresses = list(dict.fromkeys(Address.parse(name) for each in to for name in each.split(",")))
    # The fleet closes first, which ends the deliveries' waits after Ctrl-C.
    with ThreadPoolExecutor(_AT_ONCE) as pool, Fleet(broker, addresses) as fleet:
        fleet.link.wait_connected()
        rows = [(it, order) for order in orders for it in _deliver(pool, fleet, addresses, order)]
    if orders[0].rules is None:
        print_table(Outcome._fields[:-1], [outcome[:-1] for outcome, _ in rows])
    else:
        header = ("station", "product", "outcome", "version", "detail")
        print_table(
            header, [(it.station, of.product, it.outcome, it.version, it.detail) for it, of in rows]
        )
    if failed := [outcome for outcome, _ in rows if outcome.outcome != "active"]:
        raise NirmillError(
            "stations_not_switched",
            "{count} of {total} stations did not switch; {station}: {detail}{hint}",
            count=len({outcome.station for outcome in failed}),
            total=len(addresses),
            station=failed[0].station,
            detail=failed[0].detail,
            hint=" (--yes)" if failed[0].outcome == "unconfirmed" else "",
        )


def _deliver(pool: Executor, fleet: Fleet, addresses: list[Address], order: Order) -> list[Outcome]:
    deliveries = [Delivery(fleet, address, order) for address in addresses]
    # Each thread gets this one's context, and so spells options as flags.
    running = [pool.submit(copy_context().run, delivery.run) for delivery in deliveries]
    outcomes = [each.result() for each in running]
    for index, delivery in enumerate(deliveries):
        while delivery.agreed and _is_confirmed(outcomes[index]):
            delivery = Delivery(fleet, addresses[index], delivery.agreed)
            outcomes[index] = delivery.run()
    return outcomes


def _is_confirmed(outcome: Outcome) -> bool:
    question = f"{outcome.station}: {outcome.detail.rpartition(';')[0]}. Switch even so?"
    return sys.stdin.isatty() and typer.confirm(question, err=True)
