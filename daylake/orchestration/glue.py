"""Dagster Pipes for a user's own Glue script, through S3."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from uuid import uuid4

import dagster as dg
from dagster_pipes import decode_param

from daylake.errors import DaylakeError

PLAIN = dg.TextMetadataValue | dg.UrlMetadataValue | dg.IntMetadataValue | dg.FloatMetadataValue
"""Values that the store can keep, so that the UI shows them after the command too."""


def run_script(
    context: dg.OpExecutionContext,
    url: str,
    asset: str,
    arguments: dict[str, str],
    run: Callable[[], Mapping[str, Any]],
) -> dict[str, Any]:
    """Run a Glue job in a Pipes session, and return the metadata of both the script and `run`.

    The arguments that Pipes needs are added to the job's `arguments` before `run` is called. If `run` finds a
    run from before a crash, it must put the place of that run's messages in `arguments`.
    """
    from dagster_aws import pipes

    from daylake.services.aws.client import connect_aws, explain_aws

    bucket, _, folder = f"{url.rstrip('/')}/{uuid4().hex}".removeprefix("s3://").partition("/")

    class Injector(pipes.PipesS3ContextInjector):
        def inject_context(self, data: Any) -> Any:
            # The command's context has no asset, and a script cannot report without one.
            return super().inject_context(data | {"asset_keys": data["asset_keys"] or [asset]})

    # The stock reader follows the first of Glue's attempts, and gives up on a backlog after ten seconds.
    class Reader(pipes.PipesS3MessageReader):
        @contextmanager
        def read_messages(self, handler: Any) -> Iterator[Mapping[str, Any]]:
            yield {"bucket": bucket, "key_prefix": folder}

    s3 = connect_aws("s3")
    injector = Injector(bucket=bucket, client=s3, key_prefix=f"{folder}/")
    reader = Reader(bucket=bucket, client=s3)
    with explain_aws(f"use {url}"), dg.open_pipes_session(context, injector, reader) as session:
        arguments.update(session.get_bootstrap_cli_arguments())
        try:
            metadata = run()
        finally:
            is_whole = _receive(session, reader, decode_param(arguments["--dagster-pipes-messages"]))
            reported, failed = _report(context, session)
    if failed:
        raise DaylakeError(f"The Glue script's checks failed: {'; '.join(failed)}.")
    if not is_whole:
        raise DaylakeError(
            f"The Glue job succeeded, but its report in {url} is missing or cut short, so a check may have "
            "failed. The script must run in `with open_dagster_pipes(...)` with a PipesS3MessageWriter, "
            "and both it and daylake must be allowed to use that folder. Or else unset glue.pipes."
        )
    return {**reported, **metadata}


def _receive(session: dg.PipesSession, reader: Any, place: Mapping[str, Any]) -> bool:
    """Pass the script's messages to the session, and return whether the closing one was among them.

    Any messages after that one are from an attempt that Glue retried.
    """
    while found := reader.download_messages(None, place):
        for message in map(json.loads, found[1].splitlines()):
            if message["method"] == "closed":
                # Glue gives the script's exception too, and the command has no run to log it in.
                session.message_handler.handle_message(message | {"params": None})
                return True
            session.message_handler.handle_message(message)
    return False


def _report(context: dg.OpExecutionContext, session: dg.PipesSession) -> tuple[dict[str, Any], list[str]]:
    """Log the script's checks. Return its metadata, and the failed checks that are errors."""
    metadata, failed = dict[str, Any](), list[str]()
    for result in session.get_reported_results():
        given = (result.metadata or {}).items()
        values = {name: one.value if isinstance(one, PLAIN) else one for name, one in given}
        if not isinstance(result, dg.AssetCheckResult):
            metadata |= values
            continue
        if context.has_assets_def:
            # Dagster refuses the result of a check that was not declared, but takes its evaluation.
            check: Any = dg.AssetCheckEvaluation(
                context.asset_key,
                str(result.check_name),
                result.passed,
                result.metadata,
                severity=result.severity,
            )
            context.log_event(check)
        label, text = f"check {result.check_name}", f"{result.check_name} {values or ''}".strip()
        if result.passed:
            metadata.setdefault(label, "passed")
            continue
        metadata[label] = f"failed: {text}"
        context.log.warning(f"Warning: the Glue script's check failed: {text}")
        if result.severity == dg.AssetCheckSeverity.ERROR:
            failed.append(text)
    return metadata, failed
