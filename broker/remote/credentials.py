"""Names the copies of jobs' credentials in a spool. They are in TOKEN/credentials, outside the attempts."""

import hashlib
from typing import NamedTuple


class CredentialCopy(NamedTuple):
    """One credential file at a site, which all the attempts of an upload share."""

    token: str
    name: str

    def __str__(self) -> str:
        return f"{self.token}/credentials/{self.name}"


def name_at_site(path: str) -> str:
    return hashlib.sha256(path.encode()).hexdigest()[:16]
