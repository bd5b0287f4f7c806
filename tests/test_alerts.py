import email
import email.policy
import json

import boto3
import pytest
from aiosmtpd.controller import Controller
from moto.ses.models import ses_backends

from tests.support.http import serve_http
from tests.support.webserver import free_port, serve, wait_for


@pytest.fixture
def failing(lake):
    lake.set(
        glue__input="in",
        alerts__email_to="a@example.com,b@example.com",
        alerts__email_from="lake@example.com",
    )
    lake.write("in/<!channel>月.csv", "<html>")
    return lake


@pytest.fixture
def inbox(failing):
    mails = []

    class Handler:
        async def handle_DATA(self, server, session, envelope):
            mails.append(
                (envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.default))
            )
            return "250 OK"

    server = Controller(Handler(), hostname="127.0.0.1", port=free_port())
    server.start()
    failing.set(alerts__mail_server=f"smtp://127.0.0.1:{server.port}")
    yield mails
    server.stop()


def test_a_failure_alerts_once_on_each_channel_and_a_broken_channel_stops_no_other(failing, inbox):
    posts = []
    with serve_http(
        lambda request: (
            posts.append(json.loads(request.body())),
            request.answer(500 if len(posts) == 1 else 200),
        )
    ) as url:
        failing.set(alerts__webhook=f"{url}/secret-path")
        error = failing.fails("run", "glue")
        assert "could not be sent by webhook" in error and "secret-path" not in error
        failing.fails("run", "glue")
        failing.fails("run", "glue")
    ((recipients, mail),) = inbox
    assert recipients == ["a@example.com", "b@example.com"] and mail["Subject"] == "[daylake] glue failed"
    assert "<!channel>月.csv was refused" in mail.get_content()
    assert len(posts) == 2 and "&lt;!channel&gt;月.csv" in posts[1]["text"]


def test_a_password_is_never_sent_without_tls(failing, inbox):
    server = failing.project.settings.alerts.mail_server.get_secret_value()
    failing.set(alerts__mail_server=server.replace("//", "//me:hunter2@"))
    assert "STARTTLS" in failing.fails("run", "glue") and inbox == []


def test_ses(failing, aws):
    failing.set(alerts__mail_server="ses")
    boto3.client("ses").verify_email_identity(EmailAddress="lake@example.com")
    assert "could not be sent" not in failing.fails("run", "glue")
    (sent,) = ses_backends["123456789012"]["us-east-1"].sent_messages
    assert "was refused" in sent.raw_data


@pytest.mark.slow
def test_the_daemon_alerts_on_a_failed_run_with_a_link_to_it(failing, inbox):
    with serve(failing, "daylake", "dev") as server:
        wait_for(lambda: server.has_ticked("failure_alert"), "the sensor")
        run = server.launch("demo_etl_job")
        wait_for(lambda: inbox, "the mail")
    assert (
        "was refused" in inbox[0][1].get_content()
        and f"http://127.0.0.1:3000/runs/{run}" in inbox[0][1].get_content()
    )
