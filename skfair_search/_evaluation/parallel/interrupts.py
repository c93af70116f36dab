"""Propagation of `KeyboardInterrupt` through code that catches it."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from threading import current_thread, main_thread
from types import FrameType


@contextmanager
def propagate_interrupts() -> Iterator[None]:
    """Raise `KeyboardInterrupt` after a block that suppressed one.

    scikit-learn's MLP estimators catch it, and return a partly trained model.
    """
    handler = signal.getsignal(signal.SIGINT)
    if current_thread() is not main_thread() or not callable(handler):
        # Python raises the interrupt from a handler, and only in the main thread.
        yield
        return
    interrupts = []

    def record_interrupt(signal_number: int, frame: FrameType | None) -> None:
        """Call the previous `handler`; record and re-raise its KeyboardInterrupt."""
        try:
            handler(signal_number, frame)
        except KeyboardInterrupt as interrupt:
            interrupts.append(interrupt)
            raise

    signal.signal(signal.SIGINT, record_interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if interrupts:
            raise interrupts[0]
