import pytest

from support import servers


@pytest.fixture(scope="package")
def plane(tmp_path_factory):
    """A control plane with the chart installed. Having no nodes, it runs no pod."""
    with servers.control_plane(tmp_path_factory.mktemp("plane")) as plane:
        servers.install_chart(plane)
        yield plane


@pytest.fixture
def kubectl(plane):
    return plane.admin.in_new_namespace()
