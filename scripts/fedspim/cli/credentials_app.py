"""The `fedspim credentials` commands. They import `cryptography` late, so that other commands start quickly."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from fedspim.core.limits import MAX_USERS

logger = logging.getLogger(__name__)

credentials_app = typer.Typer(no_args_is_help=True, suggest_commands=False)
Directory = Annotated[Path, typer.Argument(metavar="DIR", help="The credentials directory.")]
UserIndex = Annotated[int, typer.Argument(metavar="USER", min=0, max=MAX_USERS - 1, help="The user's index, from 0.")]


@credentials_app.command()
def create(
    directory: Directory,
    host: Annotated[list[str], typer.Option(metavar="NAME", help="A name or address of the base station. Repeatable.")],
    users: Annotated[int, typer.Option(metavar="N", min=1, max=MAX_USERS, help="The number of users.")] = 8,
) -> None:
    """Create a CA, the base station's certificate, and a secret for each user."""
    from fedspim.cli.credentials import create_credentials

    create_credentials(directory, host, users)
    logger.info(
        f"Keep {directory / 'server'} on the base station. Give each user its own file from {directory / 'users'}."
    )


@credentials_app.command()
def revoke(directory: Directory, user: UserIndex) -> None:
    """Revoke a user's credential. A running base station drops it before the next round."""
    from fedspim.cli.credentials import revoke_credential

    revoke_credential(directory, user)
    logger.info(f"Revoked user {user}.")


@credentials_app.command()
def issue(directory: Directory, user: UserIndex) -> None:
    """Create a credential for a new or revoked user."""
    from fedspim.cli.credentials import issue_credential

    logger.info(f"Wrote {issue_credential(directory, user)}")
