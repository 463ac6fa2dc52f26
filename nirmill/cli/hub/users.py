"""``nirmill user`` and ``nirmill token``. They work whether or not the hub runs."""

import getpass
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from nirmill.cli.hub.database import with_location
from nirmill_agent.csv_table import write_csv
from nirmill_agent.hub.accounts.directory import (
    COMMAND_LINE,
    Directory,
    describe,
    require_known_sites,
)
from nirmill_agent.hub.store.accounts import Role
from nirmill_agent.hub.store.database import Location
from nirmill_agent.hub.store.upkeep.opening import open_store
from nirmill_agent.mqtt import read_secret
from nirmill_agent.records import HUB_FILE
from nirmill_drivers.audience import note
from nirmill_drivers.errors import InputError

PASSWORD_VARIABLE = "NIRMILL_USER_PASSWORD"
# A script may add a site's accounts before its first station, so only a slip is refused.
_SLIP_LIKENESS = 0.85

Name = Annotated[str, typer.Argument(metavar="NAME", help="The name, as the audit log shows it.")]
RoleOption = Annotated[
    Role,
    typer.Option(help="A viewer reads, an operator also scans and corrects, a manager does all."),
]
Sites = Annotated[list[str] | None, typer.Option(help="Limit it to this site; repeatable.")]
NewSite = Annotated[
    bool, typer.Option("--new-site", help="The site is new, though its name is like another's.")
]
PasswordFile = Annotated[
    Path | None,
    typer.Option(help=f"Holds the password; or set {PASSWORD_VARIABLE}, type it, or pipe it in."),
]


@with_location
def add(
    name: Name,
    location: Location,
    role: RoleOption = "viewer",
    site: Sites = None,
    new_site: NewSite = False,
    password_file: PasswordFile = None,
) -> None:
    """Add a person's account. From the first one on, everyone must sign in.

    A script that gives no password gets a random one, which is printed once.
    """
    with (
        _password(password_file) as password,
        _directory(location, True, None if new_site else site) as directory,
    ):
        note(f"added {describe(directory.add_person(name, role, site or (), password))}")


@with_location
def token(
    location: Location,
    name: Name = "",
    role: RoleOption = "viewer",
    site: Sites = None,
    new_site: NewSite = False,
) -> None:
    """Print a new token for a program or a wall display. It cannot be shown again.

    From the first one on, the pages too need an account or token.
    A program sends it as "Authorization: Bearer TOKEN". A wall display opens /display?token=TOKEN,
    which takes only a viewer's. "nirmill user remove NAME" ends it.
    """
    with _directory(location, True, None if new_site else site) as directory:
        name = name or f"token-{secrets.token_hex(3)}"
        print(directory.add_token(name, role, site or ()))
        note(f"added {describe(directory.named(name))}")


@with_location
def list_accounts(location: Location) -> None:
    """Print the accounts and tokens as CSV."""
    with _directory(location) as directory:
        rows = [
            [each.name, each.kind, each.role, ";".join(sorted(each.sites or ()))]
            for each in directory.listed()
        ]
    write_csv(sys.stdout, ["name", "kind", "role", "sites"], rows)


@with_location
def change(
    name: Name,
    location: Location,
    role: Annotated[Role | None, typer.Option(help="The new role.")] = None,
    site: Sites = None,
    new_site: NewSite = False,
    all_sites: Annotated[
        bool, typer.Option("--all-sites", help="Lift its limit to sites.")
    ] = False,
) -> None:
    """Change the role or the sites of an account or token. It holds at once."""
    with _directory(location, False, None if new_site else site) as directory:
        account = directory.named(name)
        sites = site or (None if all_sites else account.sites) or ()
        note(f"changed {describe(directory.set_rights(name, role or account.role, sites))}")


@with_location
def password(name: Name, location: Location, password_file: PasswordFile = None) -> None:
    """Set a new password, and end the account's sessions."""
    with _directory(location) as directory:
        account = directory.named(name)
        with _password(password_file) as chosen:
            directory.set_password(account.name, chosen)
    note(f"set a new password for {name}")


@with_location
def remove(name: Name, location: Location) -> None:
    """Remove an account or token. Its sessions end at once."""
    with _directory(location) as directory:
        directory.remove(name)
    note(f"removed {name}")


@with_location
def confirm(location: Location) -> None:
    """Let in the accounts and tokens of a hub that was restored from a backup.

    They are as they were at the backup. First repeat each removal, change and new password since.
    """
    with _directory(location) as directory:
        for account in (confirmed := directory.confirm()):
            note(f"confirmed {describe(account)}")
    if not confirmed:
        note("no account or token was waiting")


@with_location
def open_hub(location: Location) -> None:
    """Let a hub on loopback be used without signing in again, once it has no accounts left."""
    with _directory(location) as directory:
        directory.drop_sign_in()
    note("on loopback, this hub now asks for no password or token")


@contextmanager
def _directory(
    location: Location, may_create: bool = False, known_sites: Sites = None
) -> Iterator[Directory]:
    if location.file and not location.file.exists():
        if not may_create:
            raise InputError(
                "no_hub_in_folder",
                "{folder}: holds no {hub_file}; give the hub's --data-dir",
                folder=location.folder,
                hub_file=HUB_FILE,
            )
        # With a mistyped folder, the real hub would stay without the account.
        note(f"{location.folder}: no hub has run here yet; making its database")
    with open_store(location) as store:
        with store.reading() as view:
            require_known_sites(view, known_sites or (), _SLIP_LIKENESS)
        yield Directory(store, COMMAND_LINE)


@contextmanager
def _password(file: Path | None) -> Iterator[str]:
    """One that is made up is printed only after it has been stored."""
    given, made_up = _given_password(file), secrets.token_urlsafe(12)
    yield made_up if given is None else given
    if given is None:
        note("no password was given, so here is a random one; it cannot be shown again")
        print(made_up)


def _given_password(file: Path | None) -> str | None:
    if given := read_secret(file, PASSWORD_VARIABLE):
        return given
    if not sys.stdin.isatty():
        line = sys.stdin.readline()
        return line.strip("\r\n") if line else None
    typed = getpass.getpass("Password: ")
    if typed != getpass.getpass("Again: "):
        raise InputError("passwords_differ", "the two passwords differ; nothing was changed")
    return typed
