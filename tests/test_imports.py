"""Each layer imports only from those before it, and federation knows nothing of channels."""

import ast

import pytest

from support import ROOT

COMMON_LAYERS = [
    "core",
    "storage.migrations",
    "storage.records",
    "config",
    "radio",
    "beamforming",
    "data",
    "learning",
    "federation",
    "evaluation",
    "tasks",
    "storage",
]
ALLOWED_IMPORTS = {
    layer: set(layers[: index + 1])
    for layers in ([*COMMON_LAYERS, "runs", "report", "server"], [*COMMON_LAYERS, "client"])
    for index, layer in enumerate(layers)
}
ALLOWED_IMPORTS["workflows"] = {*ALLOWED_IMPORTS, "workflows"}
ALLOWED_IMPORTS |= {layer: ALLOWED_IMPORTS["workflows"] | {layer} for layer in ("api", "cli")}
ALLOWED_IMPORTS["report"] -= {"beamforming", "learning", "evaluation", "tasks"}
# What is particular to channels and beams. A module that imports none of these can serve any task.
CHANNEL_MODULES = (
    "beamforming",
    "evaluation",
    "learning.network",
    "tasks.beams",
    "tasks.channel_estimate",
    "tasks.probing",
)
SOURCE_PATHS = {
    ".".join(path.relative_to(package).with_suffix("").parts): path
    for package in ROOT.glob("*/fedspim")
    for path in package.rglob("*.py")
}


def get_layer(module):
    return max((layer for layer in ALLOWED_IMPORTS if f"{module}.".startswith(f"{layer}.")), key=len)


def iter_imports(path):
    """Yield each imported name of the package, such as `core.errors.FedspimError`."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = (f"{getattr(node, 'module', '')}.{alias.name}".strip(".") for alias in node.names)
            yield from (name.removeprefix("fedspim.") for name in names if name.startswith("fedspim."))


def collect_imports(layer):
    modules = [module for module in SOURCE_PATHS if get_layer(module) == layer]
    assert modules
    return {name for module in modules for name in iter_imports(SOURCE_PATHS[module])}


@pytest.mark.parametrize("layer", ALLOWED_IMPORTS)
def test_layer_imports_only_lower_layers(layer):
    assert {name for name in collect_imports(layer) if get_layer(name) not in ALLOWED_IMPORTS[layer]} == set()


@pytest.mark.parametrize("layer", ["federation", "client", "server"])
def test_federation_is_independent_of_the_task(layer):
    assert {name for name in collect_imports(layer) if name.startswith(CHANNEL_MODULES)} == set()


def test_examples_use_only_the_api():
    paths = (ROOT / "scripts/examples").glob("*.py")
    assert {get_layer(name) for path in paths for name in iter_imports(path)} == {"api"}
