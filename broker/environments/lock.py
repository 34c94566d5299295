"""A lock is the outcome of resolving. It is stored with the job, and every build starts from it."""

import hashlib
import re
import zlib
from base64 import b64decode, b64encode

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from broker.environments.platforms import Platform

# Conda's servers also take a token as /t/TOKEN after the host.
_CREDENTIALS = re.compile(r"""(https?://)(?:[^/\s"]*@)?([^/\s"]*)(?:/t/[^/\s"]+)?""")


class CondaLock(Struct, frozen=True):
    platform: Platform
    urls: tuple[str, ...]  # Each ends in its file's hash, and dependencies come first.
    # Another platform is solved for with the rest. A user's explicit lock file has none of it.
    specs: tuple[str, ...] = ()
    channels: tuple[str, ...] = ()
    pins: tuple[str, ...] = ()
    cuda: str = ""


class Lock(Struct, frozen=True, omit_defaults=True):
    conda: CondaLock | None = None  # Python itself is a conda package too.
    requirements: str = ""  # This is a requirements file with exact versions.
    variables: dict[str, str] = {}
    image: str = ""  # This is a registry's URL with a digest, or the format of the only one of `files`.
    files: dict[str, str] = {}  # A build reads these files at the gateway, which must have these hashes.
    directory: str = ""  # Relative paths in `requirements` start here.

    def encode(self) -> str:
        return b64encode(zlib.compress(msgspec.json.encode(self))).decode()

    @staticmethod
    def decode(text: str) -> "Lock":
        return msgspec.json.decode(zlib.decompress(b64decode(text)), type=Lock)

    @property
    def digest(self) -> str:
        """Equal software has an equal digest, wherever its files are and whichever password fetches it."""
        contents = replace(self, files={}, directory=""), sorted(self.files.values())
        return hashlib.sha256(
            without_credentials(msgspec.json.encode(contents).decode()).encode()
        ).hexdigest()


class Resolution(Struct, frozen=True):
    lock: Lock
    versions: tuple[str, ...]
    size: int
    projects: tuple[str, ...] = ()  # These directories travel as files. They are relative to the source's.


def without_credentials(text: str) -> str:
    return _CREDENTIALS.sub(r"\1\2", text)
