"""The recipients of one Apprise address: how much each takes at once, and why one did not."""

import copy
import logging
import re
import smtplib
import ssl
import sys
from collections.abc import Sequence
from typing import Any

import apprise

from nirmill_agent.hub.alerts.config import Alert
from nirmill_agent.hub.alerts.serving import DeliveryError, RefusedError, UnavailableError
from nirmill_drivers.errors import InputError
from nirmill_drivers.problems import Problem
from nirmill_drivers.text import isolated, one_line

_MAIL = "mailto"
#: These show text as it is. Chat services read marks in it, whatever format they are told.
_LITERAL = {_MAIL, "json", "xml", "form"}
_MARKS = re.compile(r"[@*~`#|<>\[\]\\]|(?<![^\W_])_|_(?![^\W_])")
_TO_FULL_WIDTH = 0xFEE0
# Behind a general address such as json:// there is often a chat service with a limit of its own.
_MOST_CHARACTERS = 1000
_MOST_LINE_CHARACTERS = 400
_MOST_TITLE_CHARACTERS = 120
#: Room for the line that says when a late message was made.
_DATE_CHARACTERS = 32
_PERMANENT = range(500, 600)


class Recipients:
    """Each gets a message of its own, so that a bad one causes no repeat to the others."""

    def __init__(self, alert: Alert) -> None:
        # Apprise's log can quote the address with its password, so only `notify` may read it.
        logging.getLogger("apprise").propagate = False
        logging.getLogger("apprise").setLevel(logging.DEBUG)
        service = _service_of(alert)
        self._is_literal = service.protocol in _LITERAL
        self._has_percent = not alert.password and "%" in alert.url
        self._title_room = min(service.title_maxlen, _MOST_TITLE_CHARACTERS)
        self._room = service.body_maxlen - _DATE_CHARACTERS
        if service.protocol != _MAIL:
            self._room = min(self._room, _MOST_CHARACTERS - _DATE_CHARACTERS)
        self._services = _by_recipient(service)
        self.names = list(self._services)

    def title(self, text: str) -> str:
        """It is empty for a service without titles, where Apprise would put it before the body."""
        return self._shown(f"nirmill: {text}", self._title_room) if self._title_room else ""

    def packed(self, lines: Sequence[str]) -> list[list[str]]:
        """Share the lines out among as few messages as the service needs."""
        messages: list[list[str]] = []
        for line in (self._shown(it, min(self._room, _MOST_LINE_CHARACTERS)) for it in lines):
            if not messages or len("\n".join([*messages[-1], line])) > self._room:
                messages.append([])
            messages[-1].append(line)
        return messages

    def notify(self, name: str, title: str, body: str, kind: str) -> None:
        causes: list[BaseException | None] = []
        is_sent = apprise.Apprise(self._services[name]).notify(
            body=body,
            title=title,
            notify_type=apprise.NotifyType(kind),
            body_format=apprise.NotifyFormat.TEXT,
            # Apprise returns no errors, but it logs each one while it handles it.
            log_callback=lambda *_: causes.append(sys.exception()),
            log_level=logging.DEBUG,
        )
        if not is_sent:
            raise self._error_of(next((it for it in causes if isinstance(it, OSError)), None))

    def _shown(self, text: str, most: int) -> str:
        text = isolated(one_line(text))
        if not self._is_literal:
            text = _MARKS.sub(lambda mark: chr(ord(mark[0]) + _TO_FULL_WIDTH), text)
        return text if len(text) <= most else f"{text[: most - 1]}…"

    def _error_of(self, cause: BaseException | None) -> DeliveryError:
        match cause:
            case smtplib.SMTPAuthenticationError():
                hint = Problem(
                    "percent_in_url",
                    "; a % in the url is read as an escape, so give it as the key password",
                )
                return UnavailableError(
                    "mail_login_refused",
                    "the mail server refuses the user or the password{hint}",
                    hint=hint if self._has_percent else "",
                )
            case smtplib.SMTPRecipientsRefused(recipients=refused):
                return _mail_error(min(code for code, _ in refused.values()))
            case smtplib.SMTPDataError(smtp_code=code):
                return _mail_error(code)
            case ssl.SSLError():
                return UnavailableError(
                    "service_not_trusted", "the message was not taken: TLS failed; check its url"
                )
            case OSError():
                return UnavailableError(
                    "service_silent",
                    "the message was not taken ({cause}); check its url and the network",
                    cause=type(cause).__name__,
                )
        return DeliveryError("not_taken", "the message was not taken; check its url and account")


def _mail_error(code: int) -> DeliveryError:
    said = Problem("mail_refused", "the mail server refuses it with code {status}", status=code)
    return RefusedError(said) if code in _PERMANENT else UnavailableError(said)


def _service_of(alert: Alert) -> Any:
    # Apprise would end a password at a semicolon in the query, or at a colon before the host.
    url = re.sub(r"(?<=[?&]pass=)[^&]*", lambda it: it[0].replace(";", "%3B"), alert.url)
    url = re.sub(
        r"^(mailtos?://[^:/@]*:)([^/?@]*@)", lambda it: it[1] + it[2].replace(":", "%3A"), url
    )
    # A redirect turns the POST into a GET without the message, whose 200 would count as taken.
    service = apprise.Apprise.instantiate(url, apprise.AppriseAsset(http_redirects=False))
    if service is None or re.search(r"[\s,;]\w+://", url):
        raise InputError(
            "bad_alert_url",
            "the url of {label} is not one Apprise address; see docs/alerts.md",
            label=alert.label,
        )
    service.password = alert.password or service.password
    return service


def _by_recipient(service: Any) -> dict[str, Any]:
    """Only a mail address is shown by name, since other targets may be secrets."""
    targets = vars(service).get("targets")
    if service.protocol == _MAIL:
        targets = [*targets, *((False, address) for address in sorted(service.cc | service.bcc))]
        service.cc = service.bcc = set()
    if not isinstance(targets, list) or len(targets) < 2:
        return {"": service}
    services = {}
    for number, target in enumerate(targets, 1):
        name = target[1] if service.protocol == _MAIL else f"recipient {number}"
        services[name] = copy.copy(service)
        services[name].targets = [target]
    return services
