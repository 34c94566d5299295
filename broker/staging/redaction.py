"""Removes the secrets from a job's description before it is shown."""

import re
from collections.abc import Collection, Iterator
from itertools import pairwise

from msgspec.structs import replace

from broker.model.ids import JobId
from broker.model.placeholders import expand
from broker.model.spec import JobSpec
from broker.staging.urls import (
    columns_in_passwords,
    with_texts,
    without_columns,
    without_password,
    without_passwords,
)

HIDDEN = "***"

_SECRET_NAME = re.compile(
    r"(?:passw(?:or)?d|passphrase|secret|token|credential|(?:api|access|private|license)[-_ ]?key"
    r"|_key|(?<![a-z])(?:pass|pw|pin|auth|authorization)|_pwd|\Apwd)(?![a-z])",
    re.IGNORECASE,
)
_ASSIGNMENT = re.compile(r"(?<![\w-])([\w-]+)=")
_VALUE = re.compile(r""""[^"]*"|'[^']*'|\S+""")
_SMALL_NUMBER = re.compile(r"\d{0,3}")


def shown(spec: JobSpec, job: JobId | None) -> JobSpec:
    """Hide the variables of a job or an array too, since any may hold a secret, whatever its name."""
    spec = without_columns(spec, secret_columns(spec))
    spec = redacted(expand(spec, job) if job else spec)
    env = {name: value if _SMALL_NUMBER.fullmatch(value) else HIDDEN for name, value in spec.env.items()}
    return replace(spec, env=env)


def redacted(spec: JobSpec) -> JobSpec:
    """Hide the passwords in URLs, and the values whose names suggest a secret."""
    spec = without_passwords(without_columns(spec, secret_columns(spec)))
    env = {name: HIDDEN if _SECRET_NAME.search(name) else value for name, value in spec.env.items()}
    # The client finds a remote submit's files by its directory.
    return replace(with_texts(replace(spec, env=env), _without_assignments), directory=spec.directory)


def redacted_text(text: str, secrets: Collection[str] = ()) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", HIDDEN, text)
    return _without_assignments(without_password(text))


def secret_values(spec: JobSpec) -> list[str]:
    return [value for name, value in spec.env.items() if value and _SECRET_NAME.search(name)]


def secret_columns(spec: JobSpec) -> set[str]:
    if not spec.array or not spec.array.columns:
        return set()
    secrets = "".join(_secret_texts(spec))
    named = {each for each in spec.array.columns if _SECRET_NAME.search(each) or f"{{{each}}}" in secrets}
    return named | columns_in_passwords(spec)


def _secret_texts(spec: JobSpec) -> Iterator[str]:
    yield from secret_values(spec)
    yield from (word[start:end] for word in spec.command for start, end in _assigned_secrets(word))
    for option, word in pairwise(spec.command):
        if re.fullmatch(r"-[\w-]+", option) and _SECRET_NAME.search(option):
            yield word


def _assigned_secrets(text: str) -> Iterator[tuple[int, int]]:
    reached = 0
    for found in _ASSIGNMENT.finditer(text) if "=" in text else ():
        is_secret = found.start() >= reached and _SECRET_NAME.search(found[1])
        if is_secret and (value := _VALUE.match(text, found.end())):
            reached = value.end()
            yield value.span()


def _without_assignments(text: str) -> str:
    edges = [0, *(edge for span in _assigned_secrets(text) for edge in span), len(text)]
    return HIDDEN.join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
