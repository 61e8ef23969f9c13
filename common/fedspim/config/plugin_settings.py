"""Settings that a plugin declares for its algorithm, model or channel model."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args, get_origin

from pydantic import Field, create_model

from fedspim.config.groups import PLUGIN_SETTINGS, Group, PluginSetting, Settings, validate_group
from fedspim.core.errors import FedspimError

_KEY_PATTERN = r"[a-z][a-z0-9_]{0,39}"
# The tables of config.toml, and the parameters of the API functions that also take settings as keywords.
_RESERVED_KEYS = {"data", "plugins", "written_by", "channels", "layers", "out", "preset", "split", "truth"}


def register_setting(
    key: str,
    value_type: Any,
    default: bool | float | str,
    *,
    algorithm: str | Sequence[str] = (),
    model: str | Sequence[str] = (),
    channel_model: str | Sequence[str] = (),
    ge: float | None = None,
    gt: float | None = None,
    le: float | None = None,
    lt: float | None = None,
) -> None:
    """Declare a setting of the runs that select the named `algorithm`, `model` or `channel_model`.

    `value_type` is `bool`, `int`, `float`, `str` or a `Literal` of strings. `ge`, `gt`, `le` and `lt` bound a number.
    The component reads the value as `settings.plugin_settings[key]`.
    """
    if not isinstance(key, str) or not re.fullmatch(_KEY_PATTERN, key):
        raise FedspimError(f"a setting needs a key of up to 40 lower-case letters, digits and _, not {key!r}")
    if key in Settings.model_fields or hasattr(Settings, key) or key in _RESERVED_KEYS:
        raise FedspimError(f"the setting {key!r} would shadow a built-in name: choose another key")
    is_choice = get_origin(value_type) is Literal and all(isinstance(value, str) for value in get_args(value_type))
    if value_type not in (bool, int, float, str) and not is_choice:
        raise FedspimError(f"the setting {key!r} must be bool, int, float, str or a Literal of str, not {value_type!r}")
    if value_type not in (int, float) and {ge, gt, le, lt} != {None}:
        raise FedspimError(f"the setting {key!r} is not a number, so it accepts no ge, gt, le or lt")
    owners = {"algorithm": algorithm, "model": model, "channel_model": channel_model}
    selectors = [selector for selector, names in owners.items() if names]
    if len(selectors) != 1:
        raise FedspimError(f"the setting {key!r} needs exactly one of algorithm=, model= and channel_model=")

    fields: dict[str, Any] = {key: (value_type, Field(default, ge=ge, gt=gt, le=le, lt=lt, validate_default=True))}
    group = create_model("PluginSettings", __base__=Group, **fields)
    validate_group(group, {key: default})
    names = owners[selectors[0]]
    PLUGIN_SETTINGS.add(key, PluginSetting(selectors[0], (names,) if isinstance(names, str) else tuple(names), group))


def select_declared_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `stored` plugin settings that a loaded plugin declares. No loaded code reads the others."""
    return {key: stored[key] for key in PLUGIN_SETTINGS.get_names() if key in stored}
