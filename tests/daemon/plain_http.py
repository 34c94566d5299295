"""Plain requests to the servers that the tests start on loopback."""

from http.client import HTTPConnection
from typing import NamedTuple
from urllib.parse import urlsplit


class Reply(NamedTuple):
    status: int
    text: str
    headers: dict


def fetch(url, method="GET", **headers):
    parts = urlsplit(url)
    connection = HTTPConnection(parts.netloc, timeout=90)
    try:
        connection.request(method, url.partition(parts.netloc)[2], headers=headers)
        reply = connection.getresponse()
        return Reply(reply.status, reply.read().decode(), dict(reply.headers))
    finally:
        connection.close()


def from_metrics_port(broker, path, method="GET"):
    return fetch(f"http://{broker.client.status().metrics_address}{path}", method)
