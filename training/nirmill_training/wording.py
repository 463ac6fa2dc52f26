"""Numbers and lists inside sentences."""

from collections.abc import Sequence


def listing(items: Sequence[str], most: int = 10) -> str:
    names = list(dict.fromkeys(items))
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"


def figure(number: float | None) -> str:
    """Give three significant digits, or the whole number if that has more."""
    if number is None or number != number:
        return "–"
    return f"{number:.0f}" if abs(number) >= 99.95 else f"{number:#.3g}"


def percent(share: float) -> str:
    return f"{share:.0%}"
