"""This program checks URLs with Apprise, or sends a message. It reads JSON, and prints a problem if any.

As a process of its own, it can be killed when a server hangs, and Apprise's log stays out of the daemon's.
That log may quote a URL, so nothing of it is printed but an HTTP status.
"""

import json
import re
import sys
from contextlib import redirect_stdout


def _problem(urls: list[str], message: dict[str, str] | None) -> str:
    import apprise

    services = apprise.Apprise()
    for number, url in enumerate(urls, 1):
        if (service := apprise.Apprise.instantiate(url)) is None:
            return f"URL {number} names no service that Apprise knows, or has a wrong or missing part"
        services.add(service)
    if not message:
        return ""
    result = services.notify(message["body"], message["title"], message["kind"], apprise.NotifyFormat.TEXT)
    if result:
        return ""
    said = " ".join(entry.message for entry in result.logs())
    if status := re.search(r"\berror=([1-5]\d\d)\b", said):
        return f"the server answered with HTTP status {status[1]}"
    return "the server could not be reached, or refused the message"


if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        _found = _problem(*json.load(sys.stdin))
    print(_found)
