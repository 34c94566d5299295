"""Who is asking. The door that a request came through says so, and the request itself never does."""

from msgspec import Struct

from broker.model.errors import ForbiddenError


class Caller(Struct, frozen=True):
    name: str
    uid: int
    groups: frozenset[str] = frozenset()
    is_admin: bool = False
    is_alone: bool = False  # the owner of a personal daemon
    home: str = ""

    @property
    def scope(self) -> str | None:
        """The owner whose jobs are listed, or None for all."""
        return None if self.is_admin else self.name

    def sees(self, owner: str) -> bool:
        return self.is_admin or owner == self.name

    def check_admin(self, deed: str) -> None:
        if not self.is_admin:
            raise ForbiddenError(f"only an administrator of this service may {deed}; ask one")

    def private(self, name: str) -> str:
        """A name of the caller's choice, made to differ from all that others choose."""
        return name if self.is_alone else f"@{self.name}:{name}"

    def chosen(self, private: str) -> str | None:
        """The reverse. None if the name is another's."""
        prefix = self.private("")
        return private.removeprefix(prefix) if private.startswith(prefix) else None
