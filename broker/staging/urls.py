"""Recognises and parses the URLs in a job's description, and prints them without their passwords."""

import os
import posixpath
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple, Self
from urllib.parse import quote, unquote, urlsplit

from msgspec.structs import replace

from broker.model.data_sets import is_data_set, link_name
from broker.model.errors import InvalidError
from broker.model.spec import Input, JobSpec, Stream

SCHEMES = ("file", "http", "https", "ftp", "sftp", "site")

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")
_FILE_URL = re.compile(r"file:(?://(?:localhost)?)?(/(?!/).*)", re.IGNORECASE | re.DOTALL)
_BEFORE_PASSWORD = r"(://[^/:\s\[]{0,256}:)(?!\d+/)"
_PASSWORD = re.compile(_BEFORE_PASSWORD + r"(.{0,1024})@", re.DOTALL)  # as typed, with / or @ unescaped
_PASSWORD_IN_TEXT = re.compile(_BEFORE_PASSWORD + r"(\S{0,1024})@")
_QUERY = re.compile(r"(\Ahttps?://[^?]*\?)(.+)", re.IGNORECASE | re.DOTALL)
_QUERY_IN_TEXT = re.compile(r"""(https?://[^\s?]{0,2048}\?)([^\s'"]+)""", re.IGNORECASE)
_TOKEN_AS_USER = re.compile(r"(https?://)([^\s/:@?]{1,1024})(?=@)", re.IGNORECASE)


class Address(NamedTuple):
    """A URL with a server. As text, it shows neither password nor query, which may hold a token."""

    scheme: str
    authority: str
    escaped_path: str
    query: str

    @classmethod
    def parse(cls, url: str) -> Self:
        scheme, _, rest = url.partition("://")
        scheme, shown = scheme.lower(), without_password(url).partition("?")[0]
        if scheme == "file":
            raise InvalidError(f"{shown} names a host; write file:///path, or use sftp:// or site://")
        if scheme not in SCHEMES:
            raise InvalidError(f"{shown}: {scheme} is not among {', '.join(SCHEMES)}; use one of those")
        query = ""
        if scheme.startswith("http"):
            rest, _, query = rest.partition("#")[0].partition("?")
        authority, _, path = rest.partition("/")
        try:
            server = urlsplit(f"//{authority}")
            is_valid = server.hostname and server.port != 0 and server.hostname.encode("idna")
        except ValueError:
            is_valid = None
        if not is_valid or re.search(r"[\0\r\n]", unquote(authority + path)) or re.search("[?#]", authority):
            raise InvalidError(
                f"{shown} is not a well-formed URL; check its server and port, "
                "and write / ? # @ in a password as %2F %3F %23 %40"
            )
        return cls(scheme, authority, f"/{path}", query)

    @property
    def path(self) -> str:
        return unquote(self.escaped_path, errors="surrogateescape")

    @property
    def server(self) -> str:
        return f"{self.scheme}://{self.authority.rpartition('@')[2]}"

    def at(self, path: str) -> Self:
        return self._replace(escaped_path=quote(os.fsencode(path), safe="/~"))

    def below(self, name: str) -> Self:
        return self._replace(escaped_path=f"{self.escaped_path.rstrip('/')}/{quote(os.fsencode(name))}")

    def __repr__(self) -> str:
        return self.server + self.escaped_path


def is_url(place: str | None) -> bool:
    return bool(place and _URL.match(place))


def without_password(text: str) -> str:
    """Hide passwords, and also a web address's query and lone user name, since either may be a token."""
    if "://" not in text:
        return text
    password, query = (_PASSWORD, _QUERY) if is_url(text) else (_PASSWORD_IN_TEXT, _QUERY_IN_TEXT)
    return query.sub(r"\1***", _TOKEN_AS_USER.sub(r"\1***", password.sub(r"\1***@", text)))


def with_paths(spec: JobSpec) -> JobSpec:
    """Replace each `file:` URL by its path."""
    if not any(map(_FILE_URL.match, locations_of(spec))):
        return spec

    def path(place: str) -> str:
        return unquote(found[1]) if (found := _FILE_URL.match(place)) else place

    def stream(given: Stream | None) -> Stream | None:
        return replace(given, path=path(given.path)) if given and not given.at_site else given

    return replace(
        spec,
        inputs=tuple(replace(each, source=each.source and path(each.source)) for each in spec.inputs),
        outputs=spec.outputs
        and tuple(replace(each, target=each.target and path(each.target)) for each in spec.outputs),
        stdin=stream(spec.stdin),
        stdout=stream(spec.stdout),
        stderr=stream(spec.stderr),
    )


def stream_url(stream: Stream | None) -> str | None:
    return stream.path if stream and not stream.at_site and is_url(stream.path) else None


def urls_of(spec: JobSpec) -> list[str]:
    """Return the URLs that name a server, which those of data sets do not."""
    return [each for each in locations_of(spec) if is_url(each) and not is_data_set(each)]


def input_name(each: Input) -> str:
    """Return the name in the job's directory of an input that comes from a URL."""
    if is_data_set(each.source):
        return link_name(each)
    address = Address.parse(each.source or "")
    if each.is_pattern:
        raise InvalidError(f"the input {address} is a URL, which cannot be a pattern; name its directory")
    name = each.name or posixpath.basename(address.path.rstrip("/"))
    if not each.name and name in ("", ".", ".."):
        raise InvalidError(f"the input {address} names no file; add its path")
    return name


def check_urls(spec: JobSpec, sites: Collection[str]) -> None:
    """Check the URLs without contacting a server, which may be down now and up when the job is sent."""
    for output in spec.outputs or ():
        if is_url(output.name):
            raise InvalidError(
                f"the output {without_password(output.name)} names no file of the job; write NAME=URL"
            )
    for address in map(Address.parse, urls_of(spec)):
        if address.scheme == "site" and address.authority not in sites:
            raise InvalidError(f"{address} names no site; the config has {', '.join(sites)}")


def locations_of(spec: JobSpec) -> Iterator[str]:
    yield from (each.source for each in spec.inputs if each.source)
    yield from (each.target for each in spec.outputs or () if each.target)
    yield from (each.path for each in (spec.stdin, spec.stdout, spec.stderr) if each and not each.at_site)
