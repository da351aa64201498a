import pytest


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """Puts the server into the environment, and gives the URI of an empty bucket."""
    from pyarrow import fs

    from support import servers
    from support.kubectl import eventually

    with (
        servers.s3_server(tmp_path_factory.mktemp("s3")) as env,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in env.items():
            patch.setenv(name, value)
        admin = fs.S3FileSystem(
            endpoint_override=env["AWS_ENDPOINT_URL"], allow_bucket_creation=True
        )
        eventually(
            lambda: (
                admin.create_dir("bucket") or admin.open_output_stream("bucket/up").close() or 1
            ),
            90,
        )
        yield "s3://bucket"
