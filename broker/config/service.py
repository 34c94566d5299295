"""Read the `[service]` table, which turns a personal daemon into a shared service."""

from msgspec import Struct

from broker.config import values
from broker.config.document import read_keys
from broker.model.errors import InvalidError
from broker.model.units import MIB


class Service(Struct, frozen=True):
    user: str  # The daemon runs as this account.
    admin_group: str | None = None
    max_request: int = 16 * MIB  # This limit and the following ones apply to each user.
    max_rate: int = 500  # The rate is in requests a second.
    max_open: int = 200  # Waits and followed logs count as open requests.
    max_waiting: int = 200_000  # Held jobs count as waiting.


def read_service(table: object) -> Service:
    readers = {"user": values.word, "admin_group": values.word, "max_request": values.size}
    found = read_keys(table, readers | dict.fromkeys(("max_rate", "max_open", "max_waiting"), values.count))
    if "user" not in found:
        raise InvalidError('name the account that the service runs as, such as user = "broker"')
    return Service(**found)
