"""Read the `[remote]` table, which opens the API to clients with certificates."""

from functools import partial

from msgspec import Struct

from broker.config import values
from broker.config.document import Reader, read_keys
from broker.model.errors import InvalidError
from broker.model.units import MIB

_NEEDED = ("listen", "certificate", "key", "ca", "gridmap")


class Remote(Struct, frozen=True):
    listen: tuple[str, int]
    certificate: str
    key: str
    ca: str  # This and `crl` each name a PEM file, or a directory of hashed names.
    gridmap: str
    crl: str | None = None
    max_upload: int = 10 * 1024 * MIB  # The inputs of one submit may have this many bytes.


def read_remote(table: object, directory: str) -> Remote:
    readers: dict[str, Reader] = {"listen": values.listen_address, "max_upload": values.size}
    path = partial(values.local_path, directory=directory)
    found = read_keys(table, readers | dict.fromkeys(("certificate", "key", "ca", "crl", "gridmap"), path))
    if missing := [key for key in _NEEDED if key not in found]:
        raise InvalidError(f"remote clients also need {', '.join(missing)}; add that, or remove this table")
    return Remote(**found)
