"""What S3 needs beyond the environment: a bucket's region, fresh credentials, odd keys, and large copies."""

import os
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from daylake.errors import DaylakeError

FRESH_MINUTES = 5
"""boto3 renews temporary credentials at least ten minutes before they expire."""


def read_environment() -> frozenset[tuple[str, str]]:
    """Return the environment variables of AWS, Azure and Google, as a key for caching connections."""
    return frozenset(item for item in os.environ.items() if item[0].startswith(("AWS_", "AZURE_", "GOOGLE_")))


@lru_cache(maxsize=4)
def _open_session(environment: frozenset[tuple[str, str]]) -> tuple[Any, Any]:
    try:
        session = boto3.Session()
        client = session.client("s3", config=Config(retries={"mode": "standard"}, connect_timeout=15))
        credentials = session.get_credentials()
    except BotoCoreError as error:
        raise DaylakeError(f"AWS is not set up: {error}") from None
    if credentials is None:
        raise DaylakeError("No AWS credentials were found. Set AWS_PROFILE, or keys.")
    return client, credentials


def find_credentials() -> dict[str, Any]:
    """Return the current AWS credentials in the form that obstore takes.

    They are marked to expire after `FRESH_MINUTES`, which makes obstore ask for them again.
    """
    found = _open_session(read_environment())[1].get_frozen_credentials()
    return {
        "access_key_id": found.access_key,
        "secret_access_key": found.secret_key,
        "token": found.token,
        "expires_at": datetime.now(UTC) + timedelta(minutes=FRESH_MINUTES),
    }


def find_endpoint() -> str | None:
    """Return the URL of the S3 server, or None if it is AWS's own."""
    url: str = _open_session(read_environment())[0].meta.endpoint_url
    return None if str(urlsplit(url).hostname).endswith((".amazonaws.com", ".amazonaws.com.cn")) else url


def find_region(url: str) -> str:
    """Return the region of the bucket in this URL."""
    return _ask_region(urlsplit(url).netloc, read_environment())


@lru_cache(maxsize=16)
def _ask_region(bucket: str, environment: frozenset[tuple[str, str]]) -> str:
    """Ask S3 for a bucket's region, which it names even when it refuses the request."""
    client = _open_session(environment)[0]
    try:
        answer = client.head_bucket(Bucket=bucket)
    except ClientError as error:
        answer = error.response
    except BotoCoreError as error:
        raise DaylakeError(f"Could not use s3://{bucket}: {error}") from None
    found = answer["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region") or client.meta.region_name
    return "us-east-1" if found in (None, "aws-global") else str(found)


def list_objects(url: str, prefix: str) -> list[dict[str, Any]]:
    """Return the objects under the prefix in the form of obstore's listing, but listed by boto3.

    obstore's own listing fails as a whole on a key such as `a//b`.
    """
    bucket, _, root = url.removeprefix("s3://").partition("/")
    pages = _open_session(read_environment())[0].get_paginator("list_objects_v2")
    start = "".join(f"{part}/" for part in (root, prefix) if part)
    try:
        return [
            {
                "path": one["Key"][len(root) + bool(root) :],
                "size": one["Size"],
                "e_tag": one["ETag"],
                "last_modified": one["LastModified"],
            }
            for page in pages.paginate(Bucket=bucket, Prefix=start)
            for one in page.get("Contents", ())
        ]
    except (BotoCoreError, ClientError) as error:
        raise DaylakeError(f"Could not use {url}: {error}") from None


def stream_object(url: str) -> Iterator[bytes]:
    """Yield an object's content in chunks, read by boto3, which also takes keys such as `a//b`."""
    bucket, _, key = url.removeprefix("s3://").partition("/")
    try:
        yield from (
            _open_session(read_environment())[0].get_object(Bucket=bucket, Key=key)["Body"].iter_chunks(2**20)
        )
    except (BotoCoreError, ClientError) as error:
        raise DaylakeError(f"Could not use {url}: {error}") from None


def copy_in_parts(source: str, target: str) -> None:
    """Copy an object of any size from one URL to another, which obstore can do only up to 5 GB."""
    bucket, _, key = source.removeprefix("s3://").partition("/")
    client = _open_session(read_environment())[0]
    try:
        client.copy({"Bucket": bucket, "Key": key}, *target.removeprefix("s3://").split("/", 1))
    except (BotoCoreError, ClientError) as error:
        raise DaylakeError(f"Could not copy {source}: {error}") from None
