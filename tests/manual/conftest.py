from tests.environments.conftest import centre, download_caches

__all__ = ["centre", "download_caches"]
