"""Ctrl-C and SIGTERM stop the whole command, though Dagster takes them as the end of one run only."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

_STOPS = (signal.SIGINT, signal.SIGTERM)


def _interrupt(number: int, frame: FrameType | None) -> None:
    """SIGTERM does what Ctrl-C would do just now, which cancels any remote job."""
    if callable(handler := signal.getsignal(signal.SIGINT)):
        handler(signal.SIGINT, frame)
    else:
        raise KeyboardInterrupt


@contextmanager
def exit_on_signal() -> Iterator[None]:
    """If a signal came during the block, exit with 128 plus its number, whoever has handled it since."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    reader, writer = os.pipe()
    for end in (reader, writer):
        os.set_blocking(end, False)
    earlier_pipe = signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    earlier_handler = signal.signal(signal.SIGTERM, _interrupt)
    try:
        yield
    finally:
        signal.set_wakeup_fd(earlier_pipe)
        signal.signal(signal.SIGTERM, earlier_handler)
        received = b""
        with suppress(BlockingIOError):
            received = os.read(reader, 4096)
        os.close(reader)
        os.close(writer)
        if stops := [number for number in received if number in _STOPS]:
            raise SystemExit(128 + stops[0])
