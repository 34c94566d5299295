"""A selection chooses jobs by what they are, and not only by their ids."""

from fnmatch import fnmatchcase
from typing import Annotated

from msgspec import Meta, Struct

from broker.model.states import Cause, State

EVERY_USER = "*"

Text = Annotated[str, Meta(min_length=1, max_length=1000, pattern=r"^[^\x00]*$")]
Texts = Annotated[tuple[Text, ...], Meta(max_length=50)]


class Selection(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A job must pass every field that is given. Within a field, one value is enough."""

    id: tuple[str, ...] = ()
    name: Texts = ()  # These are patterns with the wildcards * ? [ ].
    label: Texts = ()  # Each is KEY=VALUE, or KEY for any value. A job needs all of the keys.
    state: tuple[State, ...] = ()
    site: Texts = ()
    cause: tuple[Cause, ...] = ()  # The job failed or was cancelled for this cause.
    user: Texts = ()

    @property
    def states(self) -> frozenset[State]:
        states = frozenset(self.state or State)
        return states & {State.FAILED, State.CANCELLED} if self.cause else states

    @property
    def label_choices(self) -> dict[str, list[str]]:
        choices: dict[str, list[str]] = {}
        for each in self.label:
            choices.setdefault(each.partition("=")[0], []).append(each)
        return choices

    def takes_name(self, name: str) -> bool:
        return not self.name or name in self.name or any(fnmatchcase(name, each) for each in self.name)

    def takes_labels(self, labels: dict[str, str]) -> bool:
        keys = (each.partition("=")[0] for each in self.label)
        return all(
            key in labels and (key in self.label or f"{key}={labels[key]}" in self.label) for key in keys
        )


class SelectedJob(Struct):
    id: str
    name: str
    owner: str
    count: int  # The id stands for this many selected jobs.


class Selected(Struct):
    ids: list[str]  # An array's own id stands for all of its jobs.
    count: int  # The ids stand for this many jobs.
    first: list[SelectedJob]  # These describe the first ten ids.


class NativeJobView(Struct, kw_only=True):
    """This is a job of the user's at a site, which was submitted there without broker."""

    id: str  # The id is `SITE/NATIVE_ID`, and no command takes it.
    name: str
    owner: str  # This is the account at the site.
    state: State
    reason: str | None
    site: str
    queue: str | None
    native_id: str


class NativeListing(Struct):
    jobs: list[NativeJobView]
    problems: list[str]  # These name the sites whose jobs are missing, and say why.
