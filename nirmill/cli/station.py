"""The commands that run and check a station, and those that steer it through its local socket.

`run` and `doctor` import the station's code themselves, so that the others answer at once.
"""

import getpass
import os
import pwd
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from nirmill.cli.output import aligned, print_table
from nirmill_agent.protocol.commands import Reply
from nirmill_agent.protocol.wire import encode
from nirmill_agent.results.entered import Entered
from nirmill_agent.results.wording import cells_of
from nirmill_agent.station.config.file import data_dir_of
from nirmill_agent.station.control.client import ask
from nirmill_drivers.audience import note
from nirmill_drivers.errors import InputError, NirmillError

_SERVICE_USER = "nirmill"
INSTALLED = Path("/etc/nirmill/station.toml")
_QUICK_S = 30.0
# The station times out its own calls to the instrument. This is for a station that hangs.
_SCAN_S = 3600.0

StationFile = Annotated[
    Path, typer.Argument(metavar="[STATION.toml]", help="The running station's configuration.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the MQTT message's JSON instead.")]
Product = Annotated[str | None, typer.Option(help="Select this product.")]
Tags = Annotated[
    list[str] | None,
    typer.Option("--tag", metavar="NAME=VALUE", help="A fact about the sample; may be repeated."),
]


def run(
    file: Annotated[Path, typer.Argument(metavar="STATION.toml", help="The configuration.")],
    verbose: Annotated[bool, typer.Option("--verbose", help="Log every result too.")] = False,
) -> None:
    """Run a station: scan, record each result in the journal, and publish it over MQTT.

    It keeps going without its broker or its instrument, and stops cleanly on SIGTERM or Ctrl-C.
    """
    from nirmill_agent.station.daemon import launch

    launch(file, verbose)


def doctor(
    file: Annotated[
        Path, typer.Argument(metavar="[STATION.toml]", help="The station's configuration.")
    ] = INSTALLED,
) -> None:
    """Check runtime, configuration, instrument, models, broker, disk and clock.

    Each failure comes with its remedy. A running station is asked about its instrument; for a
    stopped one, this takes one scan. Nothing is stored or published. With sudo, the installed
    station is checked with its service's rights.
    """
    from nirmill_agent.station.doctor.checkup import examine

    if os.geteuid() == 0 and file.resolve() == INSTALLED:
        file = INSTALLED
        _become_service_user()
    failed: list[str] = []
    for outcome, topic, text in examine(file):
        print(f"{outcome:<8}", *aligned([(topic, text)]), flush=True)
        failed += [topic] * (outcome == "FAILED")
    if failed:
        raise NirmillError(
            "doctor_failed",
            "the check failed for: {topics}",
            topics=", ".join(dict.fromkeys(failed)),
        )


def _become_service_user() -> None:
    """Root may open every file and device, and so would miss what the service may not."""
    with suppress(KeyError):
        user = pwd.getpwnam(_SERVICE_USER)
        os.chdir("/")
        os.initgroups(user.pw_name, user.pw_gid)
        os.setgid(user.pw_gid)
        os.setuid(user.pw_uid)


def scan(
    file: StationFile = INSTALLED,
    sample: Annotated[str | None, typer.Option(help="The sample's id.")] = None,
    product: Product = None,
    tags: Tags = None,
    check: Annotated[bool, typer.Option("--check", help="It is the check cell.")] = False,
    as_json: AsJson = False,
) -> None:
    """Have a running station scan what is on its window, and print the result."""
    reply = ask_station(
        file, "scan", _SCAN_S, sample=sample, product=product, tags=_named(tags), check=check
    )
    note(reply["message"])
    result = reply["data"]["result"]
    if as_json:
        print(encode(result).decode())
    else:
        facts = result["sample"], result["simulated"], result.get("harvest")
        cells = cells_of(result, *facts, with_model_names=True)
        print_table(list(cells), [list(cells.values())])


def reference(
    file: StationFile = INSTALLED,
    dark: Annotated[bool, typer.Option("--dark", help="Take the dark reference.")] = False,
    new_lamp: Annotated[
        bool, typer.Option("--new-lamp", help="Record a lamp change, and restart the trends.")
    ] = False,
) -> None:
    """Take a white reference, with the clean tile on the window.

    One that is unlike the last is refused, and the last stays in use.
    """
    subject = "dark" if dark else "white"
    print(ask_station(file, "reference", _SCAN_S, subject=subject, new_lamp=new_lamp)["message"])


def label(
    file: StationFile = INSTALLED,
    sample: Annotated[str | None, typer.Option(help="The next sample's id.")] = None,
    product: Product = None,
    tags: Tags = None,
    retest: Annotated[
        bool, typer.Option("--retest", help="Replace the id's last lot, and keep its tags.")
    ] = False,
) -> None:
    """Select the product, or name the next sample. An id that is not used soon expires."""
    load = {"sample": sample, "product": product, "tags": _named(tags), "retest": retest or None}
    print(ask_station(file, "label", **load)["message"])


def tag(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="[STATION.toml] NAME=VALUE...",
            help="The running station's configuration, and the tags. NAME= removes one.",
        ),
    ],
    sample: Annotated[
        str, typer.Option("--sample", "--lot", help="The lot's sample id, or its key.")
    ],
) -> None:
    """Add to or change the tags of an id's newest lot, such as its net weight or head rice.

    It works at any time, and never names the next load.
    """
    has_file = "=" not in words[0] or Path(words[0]).is_file()
    file, tags = Path(words[0]) if has_file else INSTALLED, _named(words[has_file:])
    print(ask_station(file, "tag", sample=sample, tags=tags or {})["message"])


def close(
    file: StationFile = INSTALLED,
    sample: Annotated[str | None, typer.Option(help="Refuse unless the lot has this id.")] = None,
) -> None:
    """Close the open lot, and print its decision. One that lacks probes cannot pass."""
    print(ask_station(file, "close", sample=sample)["message"])


def correct(
    file: StationFile = INSTALLED,
    *,
    seq: Annotated[
        int | None, typer.Option(min=1, help="The result's seq, as nirmill export shows it.")
    ] = None,
    lot: Annotated[
        str | None,
        typer.Option(help="A whole lot, by its sample id or key; with --seq, where the scan goes."),
    ] = None,
    sample: Annotated[str | None, typer.Option(help="The right sample id.")] = None,
    product: Annotated[str | None, typer.Option(help="The right product.")] = None,
    why: Annotated[str, typer.Option(help="The reason, for the record.")],
    by: Annotated[str | None, typer.Option(help="Who corrects it; default: this user.")] = None,
    journal: Annotated[str | None, typer.Option(help="Its journal, if an earlier one.")] = None,
) -> None:
    """Give a result or a whole lot another sample id, or judge it again as another product.

    The first result stays on record, and the correction says who made it and why.
    """
    who = getpass.getuser() if by is None else by
    which = {"seq": seq, "lot": lot, "journal": journal}
    right = {"sample": sample, "product": product}
    print(ask_station(file, "correct", _SCAN_S, why=why, by=who, **which, **right)["message"])


def settle(
    file: StationFile = INSTALLED,
    *,
    sample: Annotated[
        str, typer.Option("--sample", "--lot", help="The lot's sample id, or its key.")
    ],
    accept: Annotated[
        bool, typer.Option("--accept", help="Pass it, with the grade that its values give.")
    ] = False,
    reject: Annotated[bool, typer.Option("--reject", help="Fail it.")] = False,
    grade: Annotated[str | None, typer.Option(help="Pass it with this grade.")] = None,
    lab: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=NUMBER", help="What the lab has found; may be repeated."),
    ] = None,
    why: Annotated[str, typer.Option(help="The reason, for the record.")],
    by: Annotated[str | None, typer.Option(help="Who settles it; default: this user.")] = None,
) -> None:
    """Accept, reject or regrade a lot. The measured decision stays on record beside yours.

    A truck that is still at the pit gets the new decision.
    """
    if reject == (accept or grade is not None):
        raise InputError("settle_how", "give either --accept, --reject or --grade")
    values = {name: Entered().read(name, text) for name, text in (_named(lab) or {}).items()}
    ruling = {"decision": "fail" if reject else "pass", "grade": grade, "lab": values}
    who = getpass.getuser() if by is None else by
    reply = ask_station(file, "settle", sample=sample, why=why, by=who, overrule=True, **ruling)
    print(reply["message"])


def _named(tags: list[str] | None) -> dict[str, str] | None:
    pairs = [tag.partition("=") for tag in tags or []]
    for name, equals, _ in pairs:
        if not equals:
            raise InputError("bad_tag", "{name}: write NAME=VALUE, as in supplier=Acme", name=name)
    return {name: value for name, _, value in pairs} or None


def ask_station(file: Path, name: str, timeout_s: float = _QUICK_S, /, **arguments: Any) -> Reply:
    return ask(data_dir_of(file), name, timeout_s, **arguments)
