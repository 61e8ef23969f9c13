"""Run a command, and convert its errors to messages and exit statuses."""

import atexit
import contextlib
import os
import sys
import warnings
from collections.abc import Callable
from typing import NoReturn

import click

from fedspim.core.errors import FedspimError, Interrupted, describe_error
from fedspim.core.process import prepare_process


def run_command(command: Callable[[], object]) -> NoReturn:
    """Prepare the process, run `command` and exit. An error that the user can correct is printed in one line."""
    status = 1
    # Registered first, so it runs after all other exit handlers.
    atexit.register(lambda: _exit_before_teardown(status))
    warnings.formatwarning = lambda message, *_, **__: f"fedspim: warning: {message}\n"
    status = _run_and_get_status(command)
    sys.exit(status)


def _run_and_get_status(command: Callable[[], object]) -> int:
    try:
        prepare_process()
        command()
    except click.exceptions.NoArgsIsHelpError as error:
        return error.exit_code  # typer has printed the help.
    except click.ClickException as error:
        return _report_error(error.format_message(), error.exit_code)
    except Interrupted as error:
        return _report_error(describe_error(error), error.exit_code)
    except (FedspimError, OSError, MemoryError) as error:
        return _report_error(describe_error(error), 1)
    return 0


def _report_error(message: str, status: int) -> int:
    print(f"fedspim: {message}", file=sys.stderr)
    return status


def _exit_before_teardown(status: int) -> None:
    """Skip Python's teardown: it stops gRPC's threads while they hold locks, and a gRPC destructor then deadlocks."""
    if "grpc" in sys.modules:
        with contextlib.suppress(OSError):
            sys.stderr.flush()
            sys.stdout.flush()
        os._exit(status)
