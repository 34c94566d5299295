from tests.system.conftest import here, local_daemon, shared

__all__ = ["here", "local_daemon", "shared"]
