import pytest


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    from support import servers

    with servers.s3_server(tmp_path_factory.mktemp("s3")) as env:
        yield env


@pytest.fixture(scope="session", autouse=True)
def _s3_server_ahead(request):
    """A new SeaweedFS holds its first write for 13 s, which other tests can fill."""
    if any("s3" in item.fixturenames for item in request.session.items):
        request.getfixturevalue("s3_server")


@pytest.fixture(scope="session")
def s3(s3_server):
    """Puts the server into the environment, and gives the URI of an empty bucket."""
    from pyarrow import fs

    from support.kubectl import eventually

    with pytest.MonkeyPatch.context() as patch:
        for name, value in s3_server.items():
            patch.setenv(name, value)
        admin = fs.S3FileSystem(
            endpoint_override=s3_server["AWS_ENDPOINT_URL"], allow_bucket_creation=True
        )
        eventually(
            lambda: (
                admin.create_dir("bucket") or admin.open_output_stream("bucket/up").close() or 1
            ),
            90,
        )
        yield "s3://bucket"
