"""The identity behind an API request. The listener establishes it, so a request cannot claim another."""

import re

from msgspec import Struct

from broker.model.errors import ForbiddenError


def later_owner(name: str, uid: int) -> str:
    """Return the owner's name for an account whose user name once belonged to another uid."""
    return f"{name}~{uid}"


def account_name(owner: str) -> str:
    return re.sub(r"~\d+\Z", "", owner)


class Caller(Struct, frozen=True):
    name: str
    uid: int
    groups: frozenset[str] = frozenset()
    is_admin: bool = False
    is_personal: bool = False  # The caller owns a personal daemon, which has no other users.
    home: str = ""
    pid: int | None = None  # This process made the request. A client on the remote port has None.

    @property
    def scope(self) -> str | None:
        """The caller may list the jobs of this owner, or of all owners if it is None."""
        return None if self.is_admin else self.name

    def sees(self, owner: str) -> bool:
        return self.is_admin or owner == self.name

    def check_admin(self, deed: str) -> None:
        if not self.is_admin:
            raise ForbiddenError(f"only an administrator of this service may {deed}; ask one")

    def private(self, name: str) -> str:
        """Prefix a name that the caller chose, so that it cannot clash with another user's."""
        return name if self.is_personal else f"@{self.name}:{name}"

    def chosen(self, private: str) -> str | None:
        """Undo `private`. Return None if the name belongs to another user."""
        prefix = self.private("")
        return private.removeprefix(prefix) if private.startswith(prefix) else None
