"""Entry points under Compose: read the secrets and the mounts as root, drop privileges, then run the service."""

import os
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from fedspim.cli.mounts import expose_mount
from fedspim.cli.process import run_command
from fedspim.cli.service_options import ServiceOptions
from fedspim.config.resolution import UnresolvedConfig, load_config, split_assignments
from fedspim.config.source import DataSource
from fedspim.core.console import suppress_logging
from fedspim.core.errors import FedspimError
from fedspim.core.plugins import load_plugins
from fedspim.federation.address import DEFAULT_WAIT_SECONDS, Address
from fedspim.runs.writer import RUNS_DIRECTORY
from fedspim.storage.credentials import read_credentials

_NOBODY = 65534  # The uid and gid of the account `nobody`.
_LISTEN_ADDRESS = Address("0.0.0.0", 8080)
_CREDENTIALS_DIRECTORY = Path("credentials")
_CLONE_OWNER_FILE = Path("clone-owner")  # A file of the clone, mounted only in the services that write runs/.
_SETTING_VARIABLES = ("USERS", "ROUNDS", "DROPOUT", "SEED")
_MOUNT_VARIABLES = ("CONFIG", "PLUGIN", "DATA", "TRUTH")


class Account(NamedTuple):
    """A Unix user and group."""

    uid: int
    gid: int


class Mounts(NamedTuple):
    """The host files that CONFIG, PLUGIN, DATA and TRUTH name."""

    config: Path | None
    plugins: list[Path]
    data: DataSource | None


def prepare_account() -> Account:
    """Return the unprivileged account. For a base station it is the clone's owner, and is given access to runs/.

    Docker creates a missing runs/ as root, where the owner of the clone could not delete anything.
    """
    if not _CLONE_OWNER_FILE.exists():
        return Account(_NOBODY, _NOBODY)
    clone = _CLONE_OWNER_FILE.stat()
    if clone.st_uid == 0:
        # Rootless Docker and Docker Desktop show any clone as root's. Group write access keeps the files editable.
        if RUNS_DIRECTORY.stat().st_uid == 0:
            RUNS_DIRECTORY.chmod(RUNS_DIRECTORY.stat().st_mode | stat.S_IRWXG)
        os.umask(0o002)
    elif RUNS_DIRECTORY.stat().st_uid == 0:
        os.chown(RUNS_DIRECTORY, clone.st_uid, clone.st_gid)
    return Account(clone.st_uid or _NOBODY, clone.st_gid)


def drop_privileges(account: Account) -> None:
    """Switch to `account`. Leaving uid 0 also clears the process's capabilities."""
    os.setgroups([])
    os.setgid(account.gid)
    os.setuid(account.uid)


@contextmanager
def open_mounts_unprivileged() -> Iterator[Mounts]:
    """Expose the mounts to the unprivileged account, and switch to it before any of them is parsed or run."""
    account = prepare_account()
    with ExitStack() as stack:
        paths: dict[str, Path] = {}
        for variable in filter(os.environ.get, _MOUNT_VARIABLES):
            # The mount is named after its variable, and the readers need the host file's name.
            name = PureWindowsPath(os.environ[variable]).name.strip(".") or variable
            target = Path(tempfile.gettempdir(), variable, name)
            paths[variable] = stack.enter_context(expose_mount(Path(variable), target, account.uid))
        drop_privileges(account)
        plugins = [paths["PLUGIN"]] if "PLUGIN" in paths else []
        yield Mounts(paths.get("CONFIG"), plugins, ServiceOptions({**os.environ, **paths}).get_data_source())


def run_base_station(published: bool) -> None:
    """Run or resume the base station, with TLS if `published`, and otherwise on Compose's internal network."""
    from fedspim.server.admission import StoredServerCredentials
    from fedspim.tasks.factory import load_task_data

    credentials = StoredServerCredentials(_CREDENTIALS_DIRECTORY) if published else None
    with open_mounts_unprivileged() as (config, plugins, data):
        load_plugins(plugins)
        request = _resolve_request(config)
        with suppress_logging():
            settings = load_task_data(data, request.values)[0] if data else request.require_no_data().resolve_settings()
        if not published and settings.users != int(os.environ["REPLICAS"]):
            raise FedspimError(
                f"the run is for {settings.users} users, but Compose starts {os.environ['REPLICAS']}: "
                f"set USERS={settings.users}"
            )
        from fedspim.cli.launcher import run_server

        request = UnresolvedConfig(settings.model_dump(), data, exact=True)
        run_server(request, None, True, _LISTEN_ADDRESS, credentials, insecure=not published)


def _resolve_request(config: Path | None) -> UnresolvedConfig:
    assignments = [f"{name.lower()}={os.environ[name]}" for name in _SETTING_VARIABLES if os.environ[name]]
    return load_config(os.environ["PRESET"] or None, config, [*assignments, *split_assignments(os.environ["SET"])])


def run_user() -> None:
    """Run a client replica on the internal network. Its assigned user index selects its part of DATA."""
    with open_mounts_unprivileged() as (_, plugins, data):
        from fedspim.client.connection import run_client
        from fedspim.client.flower_client import ClientConfig
        from fedspim.federation.messages import ANY_DATASET
        from fedspim.tasks.factory import load_task_data

        load_plugins(plugins)
        config = ClientConfig()
        if data:
            load_dataset = suppress_logging()(
                lambda settings, user: load_task_data(data, settings.model_dump())[1][user]
            )
            # The base station mounts the same DATA, so a minimum batch size would protect nothing.
            config = ClientConfig(data_digest=ANY_DATASET, load_dataset=load_dataset, min_batch_size=1)
        run_client(Address("server", _LISTEN_ADDRESS.port), (), DEFAULT_WAIT_SECONDS, config, insecure=True)


def run_remote_user() -> None:
    """Run a client that connects to SERVER with TLS, and trains on all of DATA."""
    if not os.environ["SERVER"]:
        raise FedspimError("name the base station with SERVER=HOST:PORT")
    server = Address.parse(os.environ["SERVER"])
    min_batch_size = ServiceOptions(os.environ).get_min_batch_size()
    credentials = read_credentials(_CREDENTIALS_DIRECTORY)
    with open_mounts_unprivileged() as (_, plugins, data):
        from fedspim.client.connection import run_client
        from fedspim.client.flower_client import prepare_client

        run_client(server, credentials, DEFAULT_WAIT_SECONDS, prepare_client(data, plugins, min_batch_size))


_SERVICES: dict[str, Callable[[], None]] = {
    "server": partial(run_base_station, published=False),
    "station": partial(run_base_station, published=True),
    "user": run_user,
    "remote-user": run_remote_user,
}

if __name__ == "__main__":
    if not sys.argv[1:]:
        run_command(_SERVICES[os.environ["SERVICE"]])
    # Any other command, as in `docker compose run user log RUN`. With `--user`, it does not start as root.
    if os.geteuid() == 0:
        drop_privileges(prepare_account())
    from fedspim.cli.app import main

    main()
