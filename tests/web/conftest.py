from tests.daemon.conftest import broker

__all__ = ["broker"]
