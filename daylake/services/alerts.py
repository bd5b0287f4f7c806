"""Telling people about a failure, by e-mail or a Slack-style webhook."""

import hashlib
import html
import smtplib
import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from typing import ClassVar
from urllib.parse import unquote, urlsplit

from daylake.errors import DaylakeError
from daylake.settings.services import AlertSettings
from daylake.storage.store import Store

QUIET_SECONDS = 24 * 3600
"""The same alert is not sent again for this long."""
TIMEOUT_SECONDS = 15


@dataclass(frozen=True)
class Alert:
    """A message about a failure, with the page of the UI that shows more."""

    title: str
    cause: str
    path: str = ""
    """The page of the UI to link to."""
    identity: str = ""
    """What makes two alerts the same, if not their title and cause."""


@dataclass(frozen=True)
class Sent:
    """A record of when an alert was last sent on one channel."""

    KIND: ClassVar[str] = "alerts"
    at: float


def send(alert: Alert, options: AlertSettings, store: Store) -> None:
    """Send the alert on every channel that is set up, and then raise if any failed.

    A channel that has sent the same alert within `QUIET_SECONDS` is skipped.
    """
    text = f"{alert.cause[:3000]}\n\n{options.ui_url.rstrip('/')}{alert.path}"
    title = " ".join(alert.title.split())
    channels: dict[str, Callable[[], None]] = {}
    if options.email_to:
        channels["e-mail"] = lambda: _send_mail(title, text, options)
    if webhook := options.webhook:
        channels["webhook"] = lambda: _post(f"*{title}*\n{text}", webhook.get_secret_value())
    failures = []
    for name, deliver in channels.items():
        identity = f"{name} {alert.identity or (title, alert.cause)}"
        key = hashlib.sha256(identity.encode()).hexdigest()[:24]
        with store.lock("alerts"):
            sent = store.read_state(Sent, key)
            if not sent or time.time() - sent.at > QUIET_SECONDS:
                try:
                    deliver()
                    store.write_state(key, Sent(time.time()))
                except (OSError, DaylakeError) as error:
                    failures.append(f"The alert could not be sent by {name}: {error}")
    if failures:
        raise DaylakeError(" ".join(failures))


def _send_mail(title: str, text: str, options: AlertSettings) -> None:
    message = EmailMessage()
    message["Subject"] = f"[daylake] {title}"
    message["From"] = options.email_from
    message["To"] = options.email_to
    message["Date"], message["Message-ID"] = formatdate(), make_msgid(domain="daylake.invalid")
    message.set_content(text, cte="quoted-printable")
    assert options.mail_server
    if (server := options.mail_server.get_secret_value()) == "ses":
        from daylake.services.aws.client import connect_aws, explain_aws

        with explain_aws("send e-mail"):
            connect_aws("sesv2").send_email(
                Content={"Raw": {"Data": message.as_bytes()}},
                FromEmailAddress=options.email_from,
                Destination={"ToAddresses": list(options.email_to)},
            )
        return
    url, tls = urlsplit(server), ssl.create_default_context()
    host, secure = url.hostname or "", url.scheme == "smtps"
    if secure:
        smtp: smtplib.SMTP = smtplib.SMTP_SSL(host, url.port or 465, timeout=TIMEOUT_SECONDS, context=tls)
    else:
        smtp = smtplib.SMTP(host, url.port or 587, timeout=TIMEOUT_SECONDS)
    with smtp:
        smtp.ehlo()
        # Where the server offers no TLS this fails, so a password never travels in the clear.
        if not secure and (url.username or smtp.has_extn("starttls")):
            smtp.starttls(context=tls)
        if url.username:
            smtp.login(unquote(url.username), unquote(url.password or ""))
        smtp.send_message(message)


def _post(text: str, url: str) -> None:
    import httpx

    # The URL is the secret, and httpx's messages may repeat it. Escaping keeps <!channel> from ringing.
    try:
        response = httpx.post(url, json={"text": html.escape(text, quote=False)}, timeout=TIMEOUT_SECONDS)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise DaylakeError(type(error).__name__) from None
    if not response.is_success:
        raise DaylakeError(f"the server answered {response.status_code}")
