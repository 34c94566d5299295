from tests.futures.conftest import broker, centre, daemon, download_caches  # noqa: F401
