"""Names the copies of jobs' credentials in a spool. They are in TOKEN/credentials, outside the attempts."""

import hashlib
import re
from collections.abc import Iterable
from typing import NamedTuple


class Copy(NamedTuple):
    """One credential file at a site, which all the attempts of an upload share."""

    token: str
    name: str

    def __str__(self) -> str:
        return f"{self.token}/credentials/{self.name}"


LISTING = "printf '%s\\n' */credentials/*"


def name_at_site(path: str) -> str:
    return hashlib.sha256(path.encode()).hexdigest()[:16]


def listed(reply: str) -> list[Copy]:
    return [Copy(*found) for found in re.findall(r"^(\w+)/credentials/([0-9a-f]{16})\b", reply, re.MULTILINE)]


def writing(copy: Copy, size: int) -> str:
    """Reads stdin. A job sees the old content or the new, and an upload that has been removed stays so."""
    new = f"{copy}.new"
    return (
        f"umask 077 && {{ [ -d {copy.token}/credentials ] || mkdir {copy.token}/credentials; }} && "
        f"cat >{new} && [ $(($(wc -c <{new}))) = {size} ] && chmod 600 {new} && mv -f {new} {copy}"
    )


def removing(copies: Iterable[Copy]) -> str:
    return "rm -f " + " ".join(f"{copy} {copy}.new" for copy in copies)
