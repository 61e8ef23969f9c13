"""Checks that the components of a run are registered, and that the server and the clients have the same plugins."""

from collections.abc import Mapping
from typing import Any

from fedspim.config.groups import Settings
from fedspim.core.plugins import Registry
from fedspim.federation.algorithms import ALGORITHMS
from fedspim.learning.model import MODELS
from fedspim.radio.cell import CHANNEL_MODELS
from fedspim.radio.tr38901 import require_valid_carrier
from fedspim.tasks.models import require_fitting_task

_REGISTRY_BY_ATTRIBUTE: dict[str, Registry[Any]] = {
    "model": MODELS,
    "algorithm_name": ALGORITHMS,
    "channel_model": CHANNEL_MODELS,
}


def get_available_plugins() -> dict[str, str]:
    """Return the digest of each component that this process has from a plugin, by a label such as `model example`."""
    return {
        f"{registry.kind} {name}": digest
        for registry in _REGISTRY_BY_ATTRIBUTE.values()
        for name, digest in registry.get_plugin_digests().items()
    }


def require_registered(settings: Settings) -> None:
    """Raise unless every component that `settings` select is registered, and accepts them."""
    for attribute, registry in _REGISTRY_BY_ATTRIBUTE.items():
        registry[getattr(settings, attribute)]
    require_fitting_task(settings)
    require_valid_carrier(settings)
    ALGORITHMS[settings.algorithm_name].require_suitable(settings)


def get_required_plugins(settings: Settings) -> dict[str, str]:
    """Return the digests of the plugin components that `settings` select, after `require_registered`."""
    require_registered(settings)
    labels = {f"{registry.kind} {getattr(settings, name)}" for name, registry in _REGISTRY_BY_ATTRIBUTE.items()}
    return {label: digest for label, digest in get_available_plugins().items() if label in labels}


def find_plugin_mismatch(required: Mapping[str, str], available: Mapping[str, str]) -> str | None:
    """Return why the `available` plugin digests do not cover the `required` ones, or None if they do."""
    for label, digest in required.items():
        if label not in available:
            return f"the run uses the {label}, from a plugin: give that plugin with --plugin"
        if available[label] != digest:
            return f"the run uses the {label} from a plugin whose source is different: give the same file with --plugin"
    return None
