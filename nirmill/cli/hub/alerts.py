"""``nirmill test-alerts``."""

from pathlib import Path
from typing import Annotated

import typer

from nirmill_agent.hub.alerts.config import load_config
from nirmill_agent.hub.alerts.serving import DeliveryError, senders_of
from nirmill_drivers.audience import note
from nirmill_drivers.errors import InputError


def test_alerts(
    config: Annotated[Path, typer.Argument(metavar="FILE", help="The hub's configuration.")],
) -> None:
    """Send a test message to every alert address and webhook in a hub's configuration."""
    senders, failed = senders_of(load_config(config)), 0
    if not senders:
        raise InputError(
            "no_outlets",
            "{config}: has no [[alerts]] or [[webhooks]]; see docs/alerts.md",
            config=config,
        )
    for sender in senders:
        is_sound = True
        for letter in sender.tests():
            name = f"{sender.label} {letter.recipient}".strip()
            try:
                sender.send(letter)
                note(f"{name}: sent")
            except DeliveryError as error:
                note(f"{name}: {error}")
                is_sound = False
        failed += not is_sound
    if failed:
        raise DeliveryError(
            "tests_not_taken",
            "{failed} of {n_senders} did not take the test",
            failed=failed,
            n_senders=len(senders),
        )
