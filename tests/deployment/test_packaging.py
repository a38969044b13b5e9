import ast
import importlib.metadata
import sys
import tomllib
from pathlib import Path

import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from app.settings import ServerSettings

ROOT = Path(__file__).parents[2]
PACKAGES = ("app", "data_gen", "models")
# Triton comes with PyTorch's GPU builds, and is imported only on a GPU.
FROM_TORCH = {"triton"}


def installed_with(requirements):
    names = set()
    pending = list(requirements)
    while pending:
        requirement = Requirement(pending.pop())
        name = canonicalize_name(requirement.name)
        if name not in names and (not requirement.marker or requirement.marker.evaluate()):
            names.add(name)
            pending += importlib.metadata.requires(name) or []
    return names


def imported_by(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_a_plain_install_has_everything_that_the_source_imports():
    """The development tools bring in packages that would otherwise hide a missing dependency."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    plain = installed_with(project["dependencies"]) | FROM_TORCH
    extras = {
        name: group for name, group in project["optional-dependencies"].items() if name != "dev"
    }
    optional = {canonicalize_name(Requirement(r).name) for group in extras.values() for r in group}
    providers = importlib.metadata.packages_distributions()
    missing = {
        f"{path.relative_to(ROOT)}: {module}"
        for package in PACKAGES
        for path in (ROOT / package).rglob("*.py")
        for module in imported_by(ast.walk(ast.parse(path.read_bytes())))
        if module not in sys.stdlib_module_names
        and module not in PACKAGES
        and not (plain | optional) & set(map(canonicalize_name, providers.get(module, [module])))
    }
    assert not missing


def test_compose_publishes_on_loopback_only_and_names_real_settings():
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"].values()
    ports = [port for service in services for port in service.get("ports", [])]
    assert ports
    assert all(port.startswith("127.0.0.1:") for port in ports)
    names = {name for service in services for name in service.get("environment", {})}
    assert names <= {f"FIELDCAST_{name.upper()}" for name in ServerSettings.model_fields}
