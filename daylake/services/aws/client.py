"""boto3 clients, and sorting AWS's errors into transient and permanent ones."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import boto3
from botocore import exceptions
from botocore.config import Config

from daylake.errors import DaylakeError, TransientError
from daylake.services.remote import RefusedError, RemoteJob

TRANSIENT = {
    *("ThrottlingException", "Throttling", "TooManyRequestsException", "RequestLimitExceeded"),
    *("ConcurrentRunsExceededException", "CrawlerRunningException", "ConflictException"),
    *("ActiveStatementsExceededException", "OperationTimeoutException", "InternalServiceException"),
    *("ResourceNumberLimitExceededException", "ActiveSessionsExceededException"),
}


def connect_aws(service: str, retries: int = 8) -> Any:
    """Return a boto3 client for the service.

    Region, credentials and endpoint come from AWS's usual variables and files. A caller that waits out errors
    itself asks for no retries, which could start a job twice.
    """
    config = Config(
        retries={"mode": "standard", "max_attempts": retries}, connect_timeout=15, read_timeout=60
    )
    try:
        return boto3.Session().client(service, config=config)
    except exceptions.BotoCoreError as error:
        raise DaylakeError(f"AWS is not set up: {error} Set AWS_DEFAULT_REGION or AWS_PROFILE.") from None


@contextmanager
def explain_aws(doing: str, waiting: bool = False) -> Iterator[None]:
    """Turn AWS's errors into daylake's. With `waiting`, one that may pass becomes a `TransientError`."""
    try:
        yield
    except exceptions.ClientError as error:
        code, message = (error.response["Error"].get(part, "") for part in ("Code", "Message"))
        if waiting and (
            code in TRANSIENT
            or error.response["ResponseMetadata"]["HTTPStatusCode"] in (429, *range(500, 600))
        ):
            raise TransientError(f"{code}: {message}") from None
        raise RefusedError(f"AWS refused to {doing}: {code}: {message}") from None
    except exceptions.BotoCoreError as error:
        if waiting and isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError):
            raise TransientError(str(error)) from None
        raise DaylakeError(f"Could not {doing}: {error}") from None


def list_pages(ask: Callable[..., Any], items: str, token: str, **arguments: Any) -> Iterator[Any]:
    """Yield the `items` of every page of a call that boto3 has no paginator for."""
    while True:
        page = ask(**arguments)
        yield from page.get(items, [])
        if not page.get(token):
            return
        arguments[token] = page[token]


class AwsJob(RemoteJob):
    """A run on one of AWS's services."""

    explain = staticmethod(explain_aws)

    def __init__(self, service: str, title: str) -> None:
        self.client, self.title = connect_aws(service, retries=0), title

    def link(self, console: str, page: str) -> str:
        """Return the address of a page in AWS's console."""
        region = self.client.meta.region_name
        return f"https://{region}.console.aws.amazon.com/{console}/home?region={region}#/{page}"
