"""Each layer imports only from itself and the layers before it."""

import ast
from pathlib import Path

import pytest

import vaetext

LAYERS = [
    "files outputs locks spreadsheets",
    "corpora",
    "networks",
    "objectives",
    "training",
    "metrics inference decoding evaluation settings storage model latent"
    " defaults pretrained_defaults collapse warm_start fitting",
    "experiments",
    "report",
    "sweeping labels",
    "parameters lab",
    "reproduce",
    "command_io commands cli __init__ __main__",
]
LAYER_INDICES = {name: index for index, names in enumerate(LAYERS) for name in names.split()}
# The third-party packages that a part must not import.
FORBIDDEN_PACKAGES = {"corpora": {"torch"}, "experiments": {"matplotlib", "seaborn", "IPython"}}
PACKAGE = Path(vaetext.__file__).parent
MODULES = sorted(str(path.relative_to(PACKAGE)) for path in PACKAGE.rglob("*.py"))


def iterate_imports(module):
    """Yield every name that `module` imports, split at its dots."""
    for node in ast.walk(ast.parse((PACKAGE / module).read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)


def test_no_module_imports_from_a_later_layer():
    violations = []
    for module in MODULES:
        part = Path(module).parts[0].removesuffix(".py")
        assert part in LAYER_INDICES, f"Add {part} to LAYERS."
        for top, *rest in iterate_imports(module):
            layer_index = 0
            if top == "vaetext":  # a name that is not a part comes from `__init__`
                imported_part = rest[0] if rest and rest[0] in LAYER_INDICES else "__init__"
                layer_index = LAYER_INDICES[imported_part]
            if layer_index > LAYER_INDICES[part] or top in FORBIDDEN_PACKAGES.get(part, ()):
                violations.append(f"{module} imports {'.'.join([top, *rest])}")
    assert not violations


@pytest.mark.parametrize("module", [name for name in MODULES if name.startswith("training")])
def test_training_imports_no_concrete_objective(module):
    named = {parts[-1] for parts in iterate_imports(module) if parts[:2] == ["vaetext", "objectives"]}
    assert named <= {"Objective", "Clock", "ForwardOutput", "Terms"}
