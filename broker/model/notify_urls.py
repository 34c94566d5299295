"""The URLs of `--notify` are secrets as a whole, because services put their tokens into any part."""

import re
from collections.abc import Iterator, Sequence

MAX_URLS = 8
MAX_URL_LENGTH = 4096

_URL = re.compile(r"([A-Za-z][A-Za-z0-9]{0,19})://\S.*")


def masked(url: str) -> str:
    return f"{found[1]}://***" if (found := _URL.match(url)) else "***"


def with_urls_masked(message: str) -> str:
    """A mistyped option can leave a URL where an error would quote it."""
    return re.sub(r"://\S+", "://***", message)


def url_problems(urls: Sequence[str]) -> Iterator[str]:
    if len(urls) > MAX_URLS:
        yield f"at most {MAX_URLS} URLs can be notified; name fewer"
    for number, url in enumerate(urls, 1):
        if len(url) > MAX_URL_LENGTH or not url.isprintable() or not _URL.fullmatch(url):
            yield (
                f"URL {number} is not one line of up to {MAX_URL_LENGTH} characters that starts with a "
                "service; write one such as ntfys://TOPIC or mailtos://USER:PASSWORD@HOST"
            )
