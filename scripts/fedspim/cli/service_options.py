"""The options of a process that has no fedspim command line: a Compose service or a SuperNode."""

from collections.abc import Iterable, Mapping

from pydantic import BaseModel, Field, ValidationError

from fedspim.config.groups import Group
from fedspim.config.source import DataSource
from fedspim.core.errors import FedspimError
from fedspim.federation.address import DEFAULT_MIN_BATCH_SIZE

_READING_OPTIONS = ("variable", "axes", "conjugate", "split", "truth", "truth_variable", "unit", "has_header")


class _ClientOptions(Group):
    min_batch_size: int = Field(default=DEFAULT_MIN_BATCH_SIZE, ge=1)


class ServiceOptions:
    """Read from environment variables or a node config. Case is ignored, `-` equals `_`, and empty means unset."""

    def __init__(self, values: Mapping[str, object]) -> None:
        self._values = values
        self._keys = {key.lower().replace("-", "_"): key for key, value in values.items() if value not in ("", None)}

    def get_data_source(self) -> DataSource | None:
        """Return the source that `data` names, if any. Without `truth`, `truth_variable` names an array of `data`."""
        if "data" not in self._keys:
            return None
        keys = self._select_keys(_READING_OPTIONS)
        keys["path"] = self._keys["data"]
        if "truth_variable" in keys:
            keys.setdefault("truth", keys["path"])
        return self._validate(DataSource, keys)

    def get_min_batch_size(self) -> int:
        """Return the validated `min_batch_size`, or its default."""
        return self._validate(_ClientOptions, self._select_keys(_ClientOptions.model_fields)).min_batch_size

    def _select_keys(self, names: Iterable[str]) -> dict[str, str]:
        return {name: self._keys[name] for name in names if name in self._keys}

    def _validate[M: BaseModel](self, model: type[M], keys: Mapping[str, str]) -> M:
        """`keys` maps each field of `model` to the key that the user wrote, which an error then names."""
        try:
            return model.model_validate({name: self._values[key] for name, key in keys.items()})
        except ValidationError as invalid:
            error = invalid.errors()[0]
            key = keys[str(error["loc"][0])]
            cause = error["msg"].removeprefix("Value error, ").lower()
            raise FedspimError(f"invalid {key} = {self._values[key]}: {cause}") from None
