from tests.cli.conftest import own
from tests.store.conftest import database, location, server

__all__ = ["database", "location", "own", "server"]
