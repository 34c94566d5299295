"""The software environment that a job asks for."""

import sys
from typing import Literal

from msgspec import Struct
from msgspec.structs import force_setattr

REGISTRY_SCHEME = "docker://"
# A job's directory has the user's own Python packages under this name.
PROJECT_DIRECTORY = ".broker-packages"


class Environment(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    kind: Literal["python", "conda", "container"]
    source: str  # This is a path at the gateway relative to `JobSpec.directory`, or an image's URL.
    python: str = ""  # A version such as 3.12 takes the place of `.python-version`.
    # The daemon fills in the rest at the submit.
    key: str = ""  # Sites know the environment by this hash.
    size: int = 0  # A site that lacks the environment is sent about this many bytes.
    versions: tuple[str, ...] = ()  # Each is `name==version`, or an image's digest.
    import_paths: tuple[str, ...] = ()  # These hold the user's own packages, as the job sees them.
    lock: str = ""  # This holds all that a build needs. It may hold passwords, so it is not shown.

    def __post_init__(self) -> None:
        """Keep one copy of a lock in memory, however many submissions have it."""
        force_setattr(self, "lock", sys.intern(self.lock))
        force_setattr(self, "versions", tuple(map(sys.intern, self.versions)))

    @property
    def as_asked(self) -> "Environment":
        return Environment(self.kind, self.source, self.python)

    @property
    def is_in_registry(self) -> bool:
        return self.source.startswith(REGISTRY_SCHEME)
