"""A job id is `12` for a job or a whole array, and `12.3` for one job of an array."""

import re
from typing import NamedTuple, Self

from broker.model.errors import NotFoundError


class JobId(NamedTuple):
    number: int
    member: int | None = None  # This is the index within an array.

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"(\d{1,9})(?:\.(\d{1,10}))?", text.strip(), re.ASCII)
        if not match:
            raise NotFoundError(f"{text!r} is not a job id; ids look like 12 or 12.3 (see `broker ps --all`)")
        return cls(int(match[1]), None if match[2] is None else int(match[2]))

    def __str__(self) -> str:
        return str(self.number) if self.member is None else f"{self.number}.{self.member}"
