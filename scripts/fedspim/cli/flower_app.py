"""The same base station and client as a Flower app, for a SuperLink and its SuperNodes. See docs/flower.md."""

import logging

from fedspim.core.process import limit_threads

limit_threads()  # Before torch is imported: with one thread, the result is bit-identical to `fedspim run`.

from pathlib import Path

from flwr.app import ConfigRecord, Context
from flwr.client import Client
from flwr.clientapp import ClientApp
from flwr.common import GetPropertiesIns, GetPropertiesRes
from flwr.server import ServerAppComponents, ServerConfig
from flwr.serverapp import ServerApp

from fedspim.cli.observer import RunObserver
from fedspim.cli.service_options import ServiceOptions
from fedspim.client.flower_client import UserClient, prepare_client
from fedspim.config.resolution import load_config, split_assignments
from fedspim.core.console import configure_logging
from fedspim.core.errors import FedspimError
from fedspim.core.plugins import load_installed_plugins, load_plugins
from fedspim.runs.writer import create_run
from fedspim.server.flower.server import FlowerServer
from fedspim.tasks.factory import create_task
from fedspim.tasks.plugin_checks import get_required_plugins

logger = logging.getLogger(__name__)


class _NodeClient(UserClient):
    """A SuperNode starts a new process for each message, so the assignment is kept in the node's context."""

    def __init__(self, context: Context) -> None:
        node_config = context.node_config  # From the node's command line. The server controls `run_config`.
        plugins = [str(node_config["plugin"])] if "plugin" in node_config else []
        options = ServiceOptions(node_config)
        super().__init__(prepare_client(options.get_data_source(), plugins, options.get_min_batch_size()))
        self._state = context.state
        if "fedspim" in self._state:
            self.load_assignment(str(self._state["fedspim"]["assignment"]))

    def get_properties(self, ins: GetPropertiesIns) -> GetPropertiesRes:
        reply = super().get_properties(ins)
        if self.rejection_reason:
            logger.info(f"Refusing the base station's settings: {self.rejection_reason}.")
        if self.assignment:
            self._state["fedspim"] = ConfigRecord({"assignment": self.assignment.model_dump_json()})
        return reply


def create_client(context: Context) -> Client:
    """Create the client for one message to a SuperNode."""
    configure_logging()
    return _NodeClient(context)


def create_server(context: Context) -> ServerAppComponents:
    """Create a run and its base station from the run config keys `out`, `preset`, `set` and `plugin`."""
    configure_logging()
    run_config = {key: str(value) for key, value in context.run_config.items()}
    if not Path(run_config["out"]).is_absolute():
        raise FedspimError(f"out = {run_config['out']!r} must be an absolute path on the SuperLink's machine: out='/…'")
    load_installed_plugins()
    load_plugins([run_config["plugin"]] if run_config.get("plugin") else [])
    settings = load_config(run_config["preset"], None, split_assignments(run_config["set"])).resolve_settings()
    writer = create_run(settings, Path(run_config["out"]), plugins=get_required_plugins(settings))
    task = create_task(settings)
    server = FlowerServer(writer, task, RunObserver(writer, task), on_stream=False)
    return ServerAppComponents(server=server, config=ServerConfig(settings.rounds, settings.round_timeout))


client_app = ClientApp(client_fn=create_client)
server_app = ServerApp(server_fn=create_server)
