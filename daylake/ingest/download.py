"""Fetching URLs into a cache, concurrently, with time-outs, bounded retries and conditional requests."""

import json
import logging
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

import httpx
import tenacity

from daylake.errors import BadFileError
from daylake.storage.home import write_atomically

WORKERS = 8
ATTEMPTS = 4
MAX_BYTES = 200_000_000
MAX_RETRY_AFTER_SECONDS = 30
_VALIDATORS = {"etag": "if-none-match", "last-modified": "if-modified-since"}

log = logging.getLogger(__name__)


class _TransientError(Exception):
    def __init__(self, message: str, retry_after: str = "") -> None:
        super().__init__(message)
        self.retry_after = min(int(retry_after), MAX_RETRY_AFTER_SECONDS) if retry_after.isdecimal() else 0


def redact_url(url: str) -> str:
    """Return the URL without its password and query, where API keys go."""
    return str(httpx.URL(url).copy_with(userinfo=b"", query=None, fragment=None))


def fetch_all(urls: Sequence[str], cache: Path, timeout_seconds: float) -> list[Path | str]:
    """Return each URL's current content, or why it could not be had. A failure leaves the cache as it was."""
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(_TransientError),
        stop=tenacity.stop_after_attempt(ATTEMPTS),
        wait=_wait,
        reraise=True,
    )

    def fetch(url: str) -> Path | str:
        path = cache / sha256(url.encode()).hexdigest()[:32]
        log.info("Fetching %s", redact_url(url))
        try:
            retrying.copy()(_fetch_once, client, url, path, timeout_seconds)
        except _TransientError as error:
            return f"{error}, after {ATTEMPTS} attempts"
        except BadFileError as error:
            return str(error)
        return path

    with (
        _hide_requests(),
        httpx.Client(timeout=timeout_seconds, follow_redirects=True) as client,
        ThreadPoolExecutor(WORKERS) as pool,
    ):
        return list(pool.map(fetch, urls))


@contextmanager
def _hide_requests() -> Iterator[None]:
    """Hide httpx's INFO messages, which show each URL with its query."""

    def is_warning(record: logging.LogRecord) -> bool:
        return record.levelno > logging.INFO

    logging.getLogger("httpx").addFilter(is_warning)
    try:
        yield
    finally:
        logging.getLogger("httpx").removeFilter(is_warning)


def _wait(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    asked = error.retry_after if isinstance(error, _TransientError) else 0
    return max(asked, tenacity.wait_random_exponential(multiplier=0.5)(state))


def _fetch_once(client: httpx.Client, url: str, path: Path, timeout_seconds: float) -> None:
    sidecar = path.with_suffix(".json")
    conditions = json.loads(sidecar.read_text()) if sidecar.exists() and path.exists() else {}
    deadline = time.monotonic() + timeout_seconds
    body = bytearray()
    try:
        with client.stream("GET", url, headers=conditions) as response:
            answer = f"the server answered {response.status_code} {response.reason_phrase}"
            if response.status_code == 304 and conditions:
                return
            if response.status_code in (408, 429) or response.is_server_error:
                raise _TransientError(answer, response.headers.get("retry-after", ""))
            if response.status_code != 200:
                raise BadFileError(answer)
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > MAX_BYTES:
                    raise BadFileError(f"the download is larger than the limit of {MAX_BYTES // 10**6} MB")
                if time.monotonic() > deadline:
                    raise httpx.ReadTimeout("")
    except httpx.TimeoutException:
        raise _TransientError(f"the download timed out ({timeout_seconds:g} s)") from None
    except httpx.TransportError as error:
        raise _TransientError(f"the download failed: {error}") from None
    except httpx.HTTPError as error:
        raise BadFileError(f"the download failed: {error}") from None
    write_atomically(path, bytes(body))
    found = {ask: response.headers[name] for name, ask in _VALIDATORS.items() if name in response.headers}
    write_atomically(sidecar, json.dumps(found).encode())
