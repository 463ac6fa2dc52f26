"""The table of commands. A command's module is imported only when that command is run."""

from collections.abc import Mapping
from typing import NamedTuple


class Command(NamedTuple):
    """``function`` is ``module:name`` below ``nirmill.cli``; ``extra`` is the one it needs."""

    function: str
    summary: str
    extra: str | None = None


class Group(NamedTuple):
    """Commands under a common word, as in ``nirmill user add``."""

    summary: str
    commands: Mapping[str, "Command | Group"]


COMMANDS: dict[str, Command | Group] = {
    "start": Command("station.start:start", "Run a whole mill on this computer", "all"),
    "demo": Command("station.start:demo", "Run a simulated mill with its dashboard", "all"),
    "simulate": Command("files.simulate:simulate", "Write a simulated training table"),
    "convert": Command("files.convert:convert", "Print spectra files as one table"),
    "explore": Command("models.explore:explore", "Look at scans in plots", "training"),
    "train": Command("models.train:train", "Calibrate against lab values", "training"),
    "train-authenticity": Command(
        "models.train:train_authenticity",
        "Learn what a genuine product looks like",
        "training",
    ),
    "train-identity": Command(
        "models.train:train_identity", "Learn to tell classes apart", "training"
    ),
    "inspect": Command("models.inspect:inspect", "Print a model's card"),
    "predict": Command("models.predict:predict", "Apply a model to spectra files"),
    "select": Command("models.upkeep:select", "Pick scans to send to the lab", "training"),
    "validate": Command("models.upkeep:validate", "Check a model on new lab values", "training"),
    "adjust": Command(
        "models.upkeep:adjust", "Teach a model a new harvest's lab values", "training"
    ),
    "transfer": Command("models.upkeep:transfer", "Add an instrument to a model", "training"),
    "ring-test": Command(
        "models.upkeep:ring_test", "Compare instruments on shared samples", "training"
    ),
    "run": Command("station.run:run", "Run a station"),
    "doctor": Command("station.doctor:doctor", "Check a station's installation"),
    "status": Command("station.status:status", "Show the state of a running station"),
    "scan": Command("station.control:scan", "Have a running station scan now"),
    "reference": Command("station.control:reference", "Take a white or dark reference"),
    "label": Command("station.control:label", "Set the product or the next sample id"),
    "tag": Command("station.control:tag", "Add or change a lot's tags, such as its weight"),
    "close": Command("station.control:close", "Close the open lot"),
    "settle": Command("station.control:settle", "Accept, reject or regrade a lot"),
    "correct": Command("station.control:correct", "Correct the id or product of a result or lot"),
    "hub": Command("hub.hub:hub", "Collect from all stations; serve the dashboard", "hub"),
    "user": Group(
        "Manage a hub's accounts",
        {
            "add": Command("hub.users:add", "Add a person's account", "hub"),
            "list": Command("hub.users:list_accounts", "Print the accounts and tokens", "hub"),
            "change": Command("hub.users:change", "Change a role or its sites", "hub"),
            "password": Command("hub.users:password", "Set a new password", "hub"),
            "remove": Command("hub.users:remove", "Remove an account or token", "hub"),
            "confirm": Command("hub.users:confirm", "Let in a restored backup's accounts", "hub"),
            "open": Command("hub.users:open_hub", "Stop asking for a password on loopback", "hub"),
        },
    ),
    "token": Command("hub.users:token", "Make a token for a program or a wall display", "hub"),
    "backup": Command("hub.backup:backup", "Copy a hub's database while it runs"),
    "migrate": Command("hub.migrate:migrate", "Move a hub's database to PostgreSQL", "postgresql"),
    "test-alerts": Command("hub.alerts:test_alerts", "Try a hub's alerts and webhooks", "hub"),
    "export": Command("records.export:export", "Print a station's or hub's results"),
    "trace": Command("records.trace:trace", "Show and recompute a sample's whole record"),
    "keygen": Command("station.rollout:keygen", "Make a key for signing pushes"),
    "push": Command("station.rollout:push", "Send signed products or a model to stations"),
    "rollback": Command("station.rollout:rollback", "Undo a push"),
}
