"""The API describes the files in a job's directory at its site with these types."""

from datetime import datetime
from typing import Literal

from msgspec import Struct


class JobFile(Struct, frozen=True):
    name: str
    kind: Literal["file", "directory", "link", "other"]
    size_bytes: int
    modified_at: datetime  # The site's clock gave this time.


class FilePiece(Struct, frozen=True):
    data: bytes
    offset: int  # This is 0 instead of the offset asked for, if the file has been begun anew.
    attempt: int  # Each attempt of a job has a directory of its own.
    has_more: bool  # Another request may get more.
