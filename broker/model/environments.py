"""The software environment that a job asks for."""

from typing import Literal

from msgspec import Struct


class Environment(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    kind: Literal["python", "conda", "container"]
    source: str  # This is a path at the gateway relative to `JobSpec.directory`, or an image's URL.
    # The daemon fills in the rest at the submit.
    key: str = ""  # Sites know the environment by this hash.
    size: int = 0  # A site that lacks the environment is sent about this many bytes.
