import warnings

import pytest


@pytest.fixture(scope="session")
def ray_address():
    """A running Ray cluster with two workers, on loopback, that this process has joined."""
    with pytest.MonkeyPatch.context() as patch:
        # Despite its name, this keeps Ray on loopback on Linux too.
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        ray = pytest.importorskip("ray")
        # The dashboard's process calls cloud metadata services even with usage statistics off.
        patch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
        # Ray leaves log files and child processes for the collector to close.
        with warnings.catch_warnings(action="ignore"):
            context = ray.init(
                "local", num_cpus=2, num_gpus=0, include_dashboard=False, object_store_memory=2**27
            )
        yield context.address_info["gcs_address"]
        with warnings.catch_warnings(action="ignore"):
            ray.shutdown()
