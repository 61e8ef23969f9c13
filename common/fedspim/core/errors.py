"""Errors that the command line reports in one line without a traceback, and the handling of stop signals."""

import signal
import sys
import threading
from types import FrameType

from fedspim.core.console import escape_undecodable

# Flower's own handlers exit with status 0 on each of these.
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT)
_RESEND_DELAY_SECONDS = 0.05  # Lets the main thread return from `sys.unraisablehook` first.


class FedspimError(Exception):
    """An error that the user can correct. The message names the cause."""


class Interrupted(BaseException):
    """A stop signal. It is not an `Exception`, so that no library's handler catches it."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(f"interrupted by {signal.Signals(signal_number).name}")
        self.signal_number = signal_number
        self.exit_code = 128 + signal_number


def raise_on_stop_signals() -> None:
    """Raise `Interrupted` on the first stop signal, and ignore later ones so that the clean-up completes."""
    sys.unraisablehook = _handle_unraisable
    for stop_signal in _STOP_SIGNALS:
        signal.signal(stop_signal, _raise_interrupted)


def ignore_stop_signals() -> None:
    """Ignore SIGINT, SIGTERM and SIGQUIT."""
    for stop_signal in _STOP_SIGNALS:
        signal.signal(stop_signal, signal.SIG_IGN)


def _raise_interrupted(signal_number: int, _frame: FrameType | None) -> None:
    ignore_stop_signals()
    raise Interrupted(signal_number)


def _handle_unraisable(unraisable: sys.UnraisableHookArgs) -> None:
    """Resend the signal of an `Interrupted` that Python discarded in a finalizer or a fork callback."""
    if isinstance(error := unraisable.exc_value, Interrupted):
        raise_on_stop_signals()
        arguments = (threading.get_ident(), error.signal_number)
        threading.Timer(_RESEND_DELAY_SECONDS, signal.pthread_kill, arguments).start()
    else:
        sys.__unraisablehook__(unraisable)


def describe_error(error: BaseException) -> str:
    """Return a one-line description of `error` that can be encoded as UTF-8."""
    if isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    elif isinstance(error, FedspimError | Interrupted):
        text = str(error)
    else:
        text = f"{type(error).__name__}: {error}"
    return escape_undecodable(" ".join(text.split()))
