import functools

import pytest

from tests.cluster.jobs import Server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("server"))
    with server.process:
        yield server


@pytest.fixture(scope="session")
def uninterrupted(server, tmp_path_factory):
    """The folder of a run with these overrides that nothing disturbed."""

    @functools.cache
    def run(*overrides, ranks=1):
        run_dir = tmp_path_factory.mktemp("uninterrupted")
        server.train(run_dir, *overrides, ranks=ranks)
        return run_dir

    return run
