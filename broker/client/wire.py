"""Build API requests and decode refusals, for the blocking and the asyncio connection alike."""

import json
from collections.abc import Iterable

from broker.model.errors import BrokerError, InvalidError, UnavailableError

_UNRESERVED = frozenset(b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.")
_IDS_PER_LINE = 300

Parameter = str | int | Iterable[str] | None


class ConnectionLostError(UnavailableError):
    """The daemon went away before its reply was complete."""

    def __init__(self, log: str) -> None:
        super().__init__(
            f"the daemon went away before it had answered; see {log}, and check what came of the request"
        )


class Request:
    """`Request("GET", "jobs", "12", "logs", offset=5)` is `GET /v1/jobs/12/logs?offset=5`."""

    def __init__(
        self, method: str, *path: str, body: bytes = b"", repeatable: bool = False, **query: Parameter
    ) -> None:
        if not all(part.strip(".") for part in path):
            raise InvalidError("a job id or a site's name cannot be empty or only dots")
        pairs = [f"{name}={_quote(each)}" for name, value in query.items() for each in _values(value)]
        self.method, self.body = method, body
        self.target = "/v1/" + "/".join(map(_quote, path)) + ("?" + "&".join(pairs) if pairs else "")
        self.repeatable = repeatable or method == "GET"


def jobs_request(*path: str, ids: Iterable[str], repeatable: bool = False, **query: Parameter) -> Request:
    return Request(
        "POST", *path, body=json.dumps({"ids": list(ids)}).encode(), repeatable=repeatable, **query
    )


def listing_requests(ids: list[str]) -> list[Request]:
    """Build the requests that list these jobs. There are several if one request line cannot hold the ids."""
    return [
        Request("GET", "jobs", id=ids[at : at + _IDS_PER_LINE]) for at in range(0, len(ids), _IDS_PER_LINE)
    ]


def refusal(status: int, body: bytes) -> BrokerError:
    """Rebuild the error that the daemon raised."""
    try:
        problem = json.loads(body)
        kinds = {kind.code: kind for kind in BrokerError.__subclasses__()}
        return kinds.get(problem["code"], BrokerError)(problem["message"])
    except (ValueError, KeyError, TypeError):
        said = body[:200].decode(errors="replace").strip()
        return BrokerError(f"the daemon answered with HTTP status {status} ({said}); see its log")


def _values(value: Parameter) -> Iterable[str]:
    if value is None or value is False:
        return ()
    if value is True:
        return ("true",)
    return (str(value),) if isinstance(value, str | int) else value


def _quote(text: str) -> str:
    # Importing urllib.parse would cost a tenth of all the time that `broker ps` takes.
    return "".join(chr(byte) if byte in _UNRESERVED else f"%{byte:02X}" for byte in text.encode())
