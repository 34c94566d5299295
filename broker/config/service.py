"""The `[service]` table, which makes a daemon a shared one."""

from msgspec import Struct

from broker.config import values
from broker.config.document import read_keys
from broker.model.errors import InvalidError
from broker.model.units import MIB


class Service(Struct, frozen=True):
    user: str  # the account that the daemon runs as
    admin_group: str | None = None
    max_request: int = 16 * MIB  # this and the rest are for each user
    max_rate: int = 500  # requests a second
    max_open: int = 200  # requests at once, such as waits and followed logs
    max_waiting: int = 200_000  # jobs that are waiting or held


def read_service(table: object) -> Service:
    readers = {"user": values.word, "admin_group": values.word, "max_request": values.size}
    found = read_keys(table, readers | dict.fromkeys(("max_rate", "max_open", "max_waiting"), values.count))
    if "user" not in found:
        raise InvalidError('name the account that the service runs as, such as user = "broker"')
    return Service(**found)
