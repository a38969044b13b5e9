import json

import numpy as np
import pytest
from typer.testing import CliRunner

from app.cli.main import cli
from data_gen.formats import Layout
from models.workflows.discover.flow import discover
from models.workflows.discover.library import Hints
from models.workflows.discover.reading import read


@pytest.fixture(scope="session")
def command():
    def run(*arguments):
        result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.stdout

    return run


@pytest.fixture
def loaded(tmp_path):
    def load(arrays, **layout):
        np.savez(tmp_path / "data.npz", **arrays)
        return read([tmp_path / "data.npz"], Layout(**layout)).measurements

    return load


@pytest.fixture
def discovered(loaded):
    """The outcome for these arrays, with no model saved."""

    def run(arrays, method=None, **hints):
        return discover(loaded(arrays), Hints(**hints), method)

    return run
