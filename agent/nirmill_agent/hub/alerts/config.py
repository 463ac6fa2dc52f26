"""The hub's configuration file. Nothing else can name an address for the hub to send to."""

import tomllib
from pathlib import Path
from typing import Annotated, Literal, get_args
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct

from nirmill_agent.protocol.wire import Name
from nirmill_drivers.errors import InputError

Feed = Literal["lots", "results", "alarms"]
Subject = Literal["offline", "alarm", "lot", "check_due", "disk", "hub"]
Seconds = Annotated[float, Meta(ge=0, le=86_400)]
Sites = Annotated[frozenset[Name], Meta(min_length=1)]

_MIN_SECRET_CHARACTERS = 16


class Outlet(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """A receiver. Logs and the database use only its name, since its address may hold a secret."""

    url: str
    name: Name
    sites: Sites | None = None

    @property
    def label(self) -> str:
        return f"{type(self).__name__.lower()} {self.name}"

    def __repr__(self) -> str:
        return self.label


class Webhook(Outlet, frozen=True, kw_only=True):
    secret: Annotated[str, Meta(min_length=_MIN_SECRET_CHARACTERS)]
    send: Annotated[frozenset[Feed], Meta(min_length=1)] = frozenset(get_args(Feed))
    ca_file: str | None = None

    def __post_init__(self) -> None:
        try:
            parts = urlsplit(self.url)
            is_sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_sound = False
        if not is_sound:
            raise ValueError("url must look like https://erp.example/nirmill")


class Alert(Outlet, frozen=True, kw_only=True):
    """A fault is told once it has lasted ``delay_s``, and its end after ``clear_s`` without it.

    With ``waiting_s``, a lot that has waited so long to be settled is a fault too.
    """

    password: str | None = None
    about: frozenset[Subject] = frozenset(get_args(Subject))
    delay_s: Seconds = 60
    clear_s: Seconds = 300
    min_interval_s: Seconds = 30
    waiting_s: Seconds | None = None

    def __post_init__(self) -> None:
        if not self.about and self.waiting_s is None:
            raise ValueError("about needs a subject, unless there is waiting_s")


class HubConfig(Struct, frozen=True, forbid_unknown_fields=True):
    webhooks: tuple[Webhook, ...] = ()
    alerts: tuple[Alert, ...] = ()


def load_config(path: Path) -> HubConfig:
    try:
        config = msgspec.convert(tomllib.loads(path.read_text("utf-8-sig")), HubConfig)
    except OSError as error:
        raise InputError(
            "hub_config_unreadable",
            "{path}: cannot be read ({cause})",
            path=path,
            cause=error.strerror,
        ) from None
    except UnicodeError:
        raise InputError(
            "hub_config_not_utf8", "{path}: save it as UTF-8 text", path=path
        ) from None
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise InputError(
            "hub_config_invalid", "{path}: {error}; see docs/alerts.md", path=path, error=error
        ) from None
    labels = [outlet.label for outlet in (*config.webhooks, *config.alerts)]
    if twice := next((label for label in labels if labels.count(label) > 1), None):
        raise InputError(
            "outlet_named_twice",
            "{path}: has {twice} twice; give each a name of its own",
            path=path,
            twice=twice,
        )
    webhooks = tuple(_with_full_path(webhook, path.parent) for webhook in config.webhooks)
    return HubConfig(webhooks, config.alerts)


def _with_full_path(webhook: Webhook, folder: Path) -> Webhook:
    if webhook.ca_file is None:
        return webhook
    if not (file := folder / webhook.ca_file).is_file():
        raise InputError(
            "no_ca_file",
            "{file}: the ca_file of {label} does not exist",
            file=file,
            label=webhook.label,
        )
    return msgspec.structs.replace(webhook, ca_file=str(file.resolve()))
