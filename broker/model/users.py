"""What administrators decide about the users of a shared service, and what they see of them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from broker.model.states import State

# An administrator's reason goes into the log and into messages, so it is one line.
Reason = Annotated[str, Meta(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f\x7f-\x9f]*\Z")]


def attributed(deed: str, administrator: str, reason: str | None) -> str:
    """Return a phrase such as `cancelled by ops: it fills the disk`."""
    return f"{deed} by {administrator}{f': {reason}' if reason else ''}"


class Suspension(Struct, frozen=True):
    """A suspended user may look at their jobs and cancel them. A removed one may do nothing."""

    state: Literal["suspended", "removed"]
    by: str
    reason: str | None = None

    def __str__(self) -> str:
        return attributed(self.state, self.by, self.reason)


class AccountView(Struct, kw_only=True):
    name: str
    state: Literal["active", "suspended", "removed", "barred"]  # A barred account is locked, expired or gone.
    reason: str | None
    logins: list[str]  # The user has logins of their own at these sites.
    counts: dict[State, int]  # Only unfinished jobs are counted.
    data_sets: int
