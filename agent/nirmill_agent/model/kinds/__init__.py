"""The kinds of model. A new one is a `Kind` in a file of its own, and an entry here."""

from nirmill_agent.model.kinds.authenticity import AuthenticityKind
from nirmill_agent.model.kinds.base import Kind
from nirmill_agent.model.kinds.identity import IdentityKind
from nirmill_agent.model.kinds.regression import RegressionKind

KINDS: dict[str, type[Kind]] = {
    kind.name: kind for kind in (RegressionKind, AuthenticityKind, IdentityKind)
}

__all__ = ["KINDS", "Kind"]
