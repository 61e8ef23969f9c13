"""model.safetensors: the weights, with the settings that rebuild their network."""

import json
import warnings
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import save

from fedspim.config.groups import WaitingSettings
from fedspim.config.plugin_settings import select_declared_settings
from fedspim.config.resolution import check_settings
from fedspim.core.errors import FedspimError
from fedspim.core.versions import get_version_metadata
from fedspim.learning.model import MODELS, Layers, Model
from fedspim.learning.network import Network
from fedspim.storage.migrations import migrate_settings, migrate_tensors, read_format_version
from fedspim.storage.tensor_file import HEADER_START, get_header_end, read_tensor_file
from fedspim.tasks.models import build_network


def serialize_model(network: Model) -> bytes:
    """Return the content of the model file. Equal networks give equal bytes."""
    settings = network.settings
    metadata = {key: str(value) for key, value in get_version_metadata().items()} | {
        "layers": "own" if network.custom_layers else "default",
        "plugin": MODELS.get_plugin_digests().get(settings.model, ""),
        "settings": settings.model_dump_json(exclude={*WaitingSettings.model_fields, *settings.plugin_settings}),
    }
    if settings.plugin_settings:
        metadata["plugin_settings"] = json.dumps(settings.plugin_settings)
    content = save({name: tensor.cpu().clone() for name, tensor in network.state_dict().items()}, metadata)
    # Sort the header, since safetensors writes the metadata in random order.
    header_end = get_header_end(content)
    header = json.loads(content[HEADER_START:header_end])
    sorted_header = json.dumps(header, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()
    return content[:HEADER_START] + sorted_header.ljust(header_end - HEADER_START) + content[header_end:]


def load_model(path: Path, layers: Layers | None = None) -> Network:
    """Return the network in a model file of any format. `layers` must be the function that it was trained with."""
    try:
        tensors, metadata = read_tensor_file(path)
        format_version = read_format_version(metadata, path)
        if (metadata["layers"] == "own") != (layers is not None):
            remedy = "without" if layers else "from Python, with the same"
            raise FedspimError(f"{path} was trained with {metadata['layers']} layers: load it {remedy} `layers`")
        values = migrate_settings(json.loads(metadata["settings"]), format_version)
        settings = check_settings(values | select_declared_settings(json.loads(metadata.get("plugin_settings", "{}"))))
        tensors = migrate_tensors(tensors, format_version, settings.model)
        network = build_network(settings, layers=layers)
        network.load_state_dict({name: tensors[name] for name in network.state_dict()})
    except (SafetensorError, KeyError, ValueError, RuntimeError) as error:
        raise FedspimError(f"{path} is damaged, or is not a fedspim model: {error}") from None
    if metadata.get("plugin", "") != MODELS.get_plugin_digests().get(settings.model, ""):
        warnings.warn(f"the plugin of the model {settings.model!r} has changed since {path} was trained", stacklevel=2)
    return network
