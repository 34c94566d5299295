"""Build the request that adds a data set."""

import json
import os

from broker.client.connection import Connection
from broker.client.wire import Request
from broker.model.errors import InvalidError


def add_request(connection: Connection, name: str, source: str, site: str | None) -> Request:
    """The key makes the request safe to repeat, and a repeat continues the copy."""
    if not source:
        raise InvalidError("the source of the data set is empty; give a path or a URL")
    if "://" not in source:
        if connection.gateway:
            raise InvalidError(f"the gateway cannot read {source} from this machine; give a URL")
        source = os.path.abspath(source)
    body = {"name": name, "source": source, "site": site, "key": os.urandom(16).hex()}
    return Request("POST", "data-sets", body=json.dumps(body).encode(), repeatable=True)
