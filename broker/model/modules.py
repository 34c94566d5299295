"""These are the modules that a site's Lmod or Environment Modules can load."""

import zlib
from collections.abc import Iterable, Sequence
from functools import lru_cache

from msgspec import Struct

OPTIONAL = "?"  # In `Needs.modules`, this ends the name of a module that the job may run without.

_MOST_SHOWN = 5


class Modules(Struct, frozen=True, kw_only=True, omit_defaults=True):
    read_at: float
    # The names are compressed, because every survey stores them again. None means that they are unknown.
    listing: bytes | None = None
    is_flat: bool = False  # No module makes further modules available, as those of a hierarchy do.

    @classmethod
    def of(cls, names: Iterable[str], read_at: float, *, is_flat: bool) -> "Modules":
        text = "\n".join(sorted(set(names)))
        return cls(read_at=read_at, listing=zlib.compress(text.encode(errors="replace")), is_flat=is_flat)

    def first_missing(self, loads: Sequence[str]) -> str | None:
        """Return a module that a script with these loads is sure not to find."""
        if self.listing is None:
            return None
        checked = loads if self.is_flat else loads[:1]
        needed = (name for name in checked if not name.endswith(OPTIONAL))
        return next((name for name in needed if not _may_have(self.listing, name)), None)

    def versions_of(self, name: str) -> Sequence[str]:
        names = _by_package(self.listing).get(_package(name), []) if self.listing else []
        return [each for each in names if "/" in each and "/." not in each][-_MOST_SHOWN:]


def _package(name: str) -> str:
    return name.partition("/")[0].partition("@")[0].lower()


@lru_cache(maxsize=64)
def _by_package(listing: bytes) -> dict[str, list[str]]:
    packages: dict[str, list[str]] = {}
    for name in zlib.decompress(listing).decode().split():
        packages.setdefault(_package(name), []).append(name)
    return packages


def _may_have(listing: bytes, name: str) -> bool:
    """Both tools complete `gcc/12` to `gcc/12.2`, and a version such as `latest` need not be listed."""
    wanted = name.lower().partition("@")[0].removesuffix(".lua").rstrip("/")
    directory, _, version = wanted.rpartition("/")
    if directory and not version[:1].isdigit():
        wanted = directory
    if _package(wanted) not in _by_package(listing):
        wanted = wanted.partition("+")[0]  # The rest may be a variant, as in `hdf5+mpi`.
    return any(each.lower().startswith(wanted) for each in _by_package(listing).get(_package(wanted), ()))
