"""The workspace's client, and sorting its errors into transient and permanent ones."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from databricks.sdk import WorkspaceClient, errors
from databricks.sdk.config import Config

from daylake.errors import DaylakeError, TransientError
from daylake.services.remote import RefusedError
from daylake.settings.services import DatabricksSettings

RETRY_SECONDS = 20
"""How long the SDK itself repeats a call. Longer waits are ours, which have a deadline."""

_REFUSALS = (
    errors.BadRequest,
    errors.Unauthenticated,
    errors.PermissionDenied,
    errors.NotFound,
    errors.ResourceConflict,
)
_SIGN_IN_REFUSAL = re.compile(
    r"invalid_(client|grant|request|resource|scope)|unauthorized_client|access_denied"
)


def connect_databricks(options: DatabricksSettings) -> WorkspaceClient:
    """Return a client for the workspace.

    With no credentials in the settings, the SDK's own variables and profiles apply.
    """
    secret = options.azure_client_secret
    method = "pat" if options.token else "azure-client-secret" if secret else None
    if not (options.host or os.environ.keys() & {"DATABRICKS_HOST", "DATABRICKS_CONFIG_PROFILE"}):
        raise DaylakeError("Set databricks.host, or DATABRICKS_HOST or DATABRICKS_CONFIG_PROFILE.")
    try:
        config = Config(
            host=options.host,
            auth_type=method,
            token=options.token and options.token.get_secret_value(),
            azure_tenant_id=options.azure_tenant_id,
            azure_client_id=options.azure_client_id,
            azure_client_secret=secret and secret.get_secret_value(),
            retry_timeout_seconds=RETRY_SECONDS,
            http_timeout_seconds=60,
        )
    except ValueError as error:
        raise DaylakeError(
            f"Could not sign in to Databricks: {str(error).partition('. Config:')[0]}"
        ) from None
    return WorkspaceClient(config=config)


def _is_refusal(error: BaseException) -> bool:
    """Return whether the error is a definite refusal, which only a known 4xx answer is.

    After any other answer, such as a gateway's 502, the run may have started.
    """
    if isinstance(error, ValueError):
        # The SDK gives every failure of the sign-in server this type, whatever its status.
        return bool(_SIGN_IN_REFUSAL.search(str(error)))
    return isinstance(error, _REFUSALS) and not isinstance(error, errors.Aborted)


@contextmanager
def explain(doing: str, waiting: bool = False) -> Iterator[None]:
    """Turn the SDK's errors into daylake's. With `waiting`, one that may pass becomes a `TransientError`."""
    try:
        yield
    except (OSError, ValueError) as error:
        cause = error.__cause__ if isinstance(error, TimeoutError) and error.__cause__ else error
        # The SDK appends its configuration, and the whole request to an answer that it cannot parse.
        message = str(cause).partition(". Config:")[0].partition("\n")[0][:500]
        if _is_refusal(cause):
            raise RefusedError(f"Databricks refused to {doing}: {message}") from None
        raise (
            TransientError(message) if waiting else DaylakeError(f"Could not {doing}: {message}")
        ) from None
