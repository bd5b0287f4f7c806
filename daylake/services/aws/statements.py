"""Statements for Redshift's Data API."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from daylake.services.aws.client import AwsJob, connect_aws, explain_aws
from daylake.services.remote import State


class Statements(AwsJob):
    """Statements that run as one transaction."""

    def __init__(self, title: str, target: Mapping[str, str], sqls: Sequence[str], work: str) -> None:
        super().__init__("redshift-data", title)
        self.target, self.sqls, self.work, self.id = target, sqls, work, ""

    def start(self, token: str) -> str:
        """Submit the statements, and return their id."""
        if len(self.sqls) == 1:
            started = self.client.execute_statement(Sql=self.sqls[0], ClientToken=token, **self.target)
        else:
            started = self.client.batch_execute_statement(Sqls=self.sqls, ClientToken=token, **self.target)
        self.id = str(started["Id"])
        return self.id

    def poll(self, run: str) -> State:
        """Return the state of the statements."""
        found = self.client.describe_statement(Id=run)
        if (label := found["Status"]) in ("SUBMITTED", "PICKED", "STARTED"):
            return State("running", label)
        return State("succeeded" if label == "FINISHED" else "failed", label, found.get("Error", ""))

    def stop(self, run: str) -> None:
        """Cancel the statements, unless they have ended."""
        # A statement that has just ended cannot be cancelled.
        with suppress(self.client.exceptions.ValidationException):
            self.client.cancel_statement(Id=run)

    def read_rows(self) -> list[list[str]]:
        """Return the result of a query whose columns are all text."""
        with explain_aws(f"read {self.title}"):
            pages = connect_aws("redshift-data").get_paginator("get_statement_result").paginate(Id=self.id)
            return [[cell.get("stringValue", "") for cell in record] for record in pages.search("Records")]
