"""Where a report may be written."""

from pathlib import Path

from nirmill_agent.files import require_writable
from nirmill_drivers.errors import InputError


def report_destination(path: Path) -> Path:
    """Check where a report is to be written. Commands do so before their work."""
    if path.suffix.lower() != ".html":
        raise InputError("report_suffix", "{path}: a report's name must end in .html", path=path)
    require_writable(path)
    return path
