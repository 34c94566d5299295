"""Removes the secrets from a job's description before it is shown."""

import re
from collections.abc import Callable, Collection, Iterator
from itertools import pairwise
from typing import Any

import msgspec
from msgspec.structs import replace

from broker.model.ids import JobId
from broker.model.notify_urls import masked
from broker.model.placeholders import expand
from broker.model.spec import JobSpec
from broker.staging.urls import locations_of, without_password

HIDDEN = "***"

_SECRET_NAME = re.compile(
    r"(?:passw(?:or)?d|passphrase|secret|token|credential|(?:api|access|private|license)[-_ ]?key"
    r"|_key|(?<![a-z])(?:pass|pw|pin|auth|authorization)|_pwd|\Apwd)(?![a-z])",
    re.IGNORECASE,
)
_ASSIGNMENT = re.compile(r"(?<![\w-])([\w-]+)=")
_VALUE = re.compile(r""""[^"]*"|'[^']*'|\S+""")
_SMALL_NUMBER = re.compile(r"\d{0,3}")


def spec_for_display(spec: JobSpec, job: JobId | None) -> JobSpec:
    """Hide the variables of a job or an array too, since any may hold a secret, whatever its name."""
    spec = without_columns(spec, secret_columns(spec))
    if spec.environment:  # Its lock may hold the password of an index.
        spec = replace(spec, environment=replace(spec.environment, lock=""))
    spec = redacted(expand(spec, job) if job else spec)
    env = {name: value if _SMALL_NUMBER.fullmatch(value) else HIDDEN for name, value in spec.env.items()}
    return replace(spec, env=env)


def redacted(spec: JobSpec) -> JobSpec:
    """Hide the passwords in URLs, and the values whose names suggest a secret."""
    spec = without_passwords(without_columns(without_notify_urls(spec), secret_columns(spec)))
    env = {name: HIDDEN if _SECRET_NAME.search(name) else value for name, value in spec.env.items()}
    # The client finds a remote submit's files by its directory.
    return replace(_with_texts(replace(spec, env=env), _without_assignments), directory=spec.directory)


def without_notify_urls(spec: JobSpec) -> JobSpec:
    return replace(spec, notify=tuple(map(masked, spec.notify)))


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
    return named | _columns_in_passwords(spec)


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


def without_passwords(spec: JobSpec) -> JobSpec:
    """Hide the passwords of all URLs. A table's cell may be such a password, or a URL with one."""
    if b"://" not in msgspec.json.encode(spec):
        return spec
    return _with_texts(without_columns(spec, _columns_in_passwords(spec)), without_password)


def _columns_in_passwords(spec: JobSpec) -> set[str]:
    """Return the table's columns that are used in a hidden part of some URL."""
    texts = [text for text in (*locations_of(spec), *spec.command, *spec.env.values()) if "{" in text]
    return {
        column
        for column in (spec.array.columns if spec.array else ())
        for text in texts
        if text.count(f"{{{column}}}") > without_password(text).count(f"{{{column}}}")
    }


def without_columns(spec: JobSpec, columns: Collection[str]) -> JobSpec:
    if not (array := spec.array) or not columns:
        return spec
    secret = [column in columns for column in array.columns]
    rows = [tuple(HIDDEN if secret[at] else cell for at, cell in enumerate(row)) for row in array.rows]
    return replace(spec, array=replace(array, rows=tuple(rows)))


def _with_texts(spec: JobSpec, change: Callable[[str], str]) -> JobSpec:
    def changed(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: changed(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return list(map(changed, value))
        return change(value) if isinstance(value, str) else value

    return msgspec.convert(changed(msgspec.to_builtins(spec)), JobSpec)
