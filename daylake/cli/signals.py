"""Ctrl-C and SIGTERM stop the command in the same way, which cancels any remote job."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def exit_on_signal() -> Iterator[None]:
    """If a signal came during the block, exit with 128 plus its number, whoever has caught the interrupt."""
    received: list[int] = []
    repeats: list[threading.Timer] = []

    def interrupt(number: int, frame: FrameType | None) -> None:
        received.append(number)
        # The module may be absent or half imported, and then no query is under way.
        if stop_queries := getattr(sys.modules.get("daylake.engines.duckdb"), "interrupt_queries", None):
            stop_queries()
        raise KeyboardInterrupt

    def repeat(lost: "sys.UnraisableHookArgs") -> None:
        """Send an interrupt again if it was raised in a finalizer, where Python drops exceptions."""
        if received and isinstance(lost.exc_value, KeyboardInterrupt):
            main = threading.main_thread().ident
            repeats.append(threading.Timer(0.1, signal.pthread_kill, [main, received[0]]))
            repeats[-1].start()
        else:
            report_lost(lost)

    report_lost, sys.unraisablehook = sys.unraisablehook, repeat
    stops = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    earlier = {number: signal.signal(number, interrupt) for number in stops}
    try:
        yield
    finally:
        sys.unraisablehook = report_lost
        for timer in repeats:
            timer.cancel()
        for number, handler in earlier.items():
            signal.signal(number, handler)
        if received:
            raise SystemExit(128 + received[0])
