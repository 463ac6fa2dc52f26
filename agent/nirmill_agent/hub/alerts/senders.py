"""Makes the senders that a configuration names. Their libraries load only if it names any."""

from nirmill_agent.hub.alerts.config import HubConfig
from nirmill_agent.hub.alerts.serving import Sender


def senders_of(config: HubConfig) -> list[Sender]:
    senders: list[Sender] = []
    if config.webhooks:
        from nirmill_agent.hub.alerts.webhooks import WebhookSender

        senders += map(WebhookSender, config.webhooks)
    if config.alerts:
        from nirmill_agent.hub.alerts.channels import AlertSender

        senders += map(AlertSender, config.alerts)
    return senders
