import pytest

from tests.live_server import serving


@pytest.fixture(scope="session")
def shipped_server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("shipped")) as url:
        yield url
