"""The package's layers, and the stages' dependencies on its code."""

import ast

import pytest

from scenelab.methods.registry import METHODS
from scenelab.project.stage_specs import build_stage_specs
from tests.projects import REPOSITORY

# A package or module may import only from later layers.
LAYERS = [
    {"__main__"},
    {"cli"},
    {"server"},
    {"project", "estimator"},
    {"pipeline"},
    {"gate"},
    {"report", "export", "retrieval"},
    {"web"},
    {"model"},
    {"evaluation"},
    {"methods"},
    {"tasks"},
    {"extraction"},
    {"backends"},
    {"backbones"},
    {"datasets"},
    {"storage"},
    {"images"},
    {"imaging"},
    {"pyramid"},
    {"recipes"},
    {"params"},
    {"version"},
    {"parallel", "process_pool"},
    {"files"},
    {"errors"},
]
LAYER_INDICES = {name: index for index, layer in enumerate(LAYERS) for name in layer}
# No stage depends on these, so an edit to one must not change an output.
UNTRACKED_MODULES = ("errors", "files", "parallel", "params", "version", "methods.registry")


def list_imports(path):
    """Return the dotted names, relative to `scenelab`, that a file imports at any depth."""
    names = set()
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
    return {name.removeprefix("scenelab.") for name in names if name.startswith("scenelab.")}


def test_modules_import_only_from_lower_layers():
    violations = []
    for path in sorted(REPOSITORY.glob("scenelab/**/*.py")):
        importer = path.relative_to(REPOSITORY).parts[1].removesuffix(".py")
        if importer == "__init__":
            continue
        imported_packages = {name.split(".")[0] for name in list_imports(path)}
        for package in (imported_packages & LAYER_INDICES.keys()) - {importer}:
            if LAYER_INDICES[package] <= LAYER_INDICES[importer]:
                violations.append(f"{path.relative_to(REPOSITORY)} imports {package}")
    assert violations == []


@pytest.mark.parametrize("spec", build_stage_specs(METHODS), ids=lambda spec: spec.name)
def test_stage_sources_exist_and_cover_the_stage_functions_imports(spec):
    sources = [source.replace("${key}", "sek") for source in spec.sources]
    assert [source for source in sources if not (REPOSITORY / "scenelab" / source).exists()] == []
    modules = [source.removesuffix(".py").replace("/", ".") for source in sources]
    prefixes = tuple(f"{module}." for module in (*modules, *UNTRACKED_MODULES))
    imports = list_imports(REPOSITORY / f"scenelab/pipeline/{spec.name}.py")
    assert {name for name in imports if not f"{name}.".startswith(prefixes)} == set()
