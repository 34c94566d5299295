"""Reads the credential files that a job names. No message here quotes their content."""

import os
import stat

from broker.model.errors import InvalidError
from broker.model.units import MIB

MAX_BYTES = MIB


def read_credential(path: str) -> bytes:
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            content = file.read(MAX_BYTES + 1) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else b""
    except OSError as error:
        raise InvalidError(
            f"the credential {path} cannot be read ({error.strerror}); renew it, or correct its path"
        ) from None
    if not 0 < len(content) <= MAX_BYTES:
        raise InvalidError(f"the credential {path} must be a file of 1 byte to 1 MiB; name a proxy or token")
    return content


def usual_variable(path: str) -> str:
    is_proxy = b"-----BEGIN CERTIFICATE-----" in read_credential(path)
    return "X509_USER_PROXY" if is_proxy else "BEARER_TOKEN_FILE"
