"""Check a config as a reload would, but without a daemon."""

import asyncio
import os

from broker.config.document import read_text
from broker.config.host_checks import check_host, check_not_writable
from broker.config.settings import Settings, parse_settings
from broker.daemon.hooks.notifications import check_config_urls
from broker.daemon.multiuser.privileges import acting_as
from broker.model.errors import InvalidError


def check_config(path: str) -> Settings:
    try:
        os.stat(path)  # To a daemon, a missing config is an empty one.
    except OSError as error:
        raise InvalidError(f"{path}: cannot read it: {error.strerror}") from None
    settings = parse_settings(text := read_text(path), path)
    check_not_writable(path, settings)
    asyncio.run(check_config_urls(settings))
    with acting_as(settings.service):
        check_host(path, settings, text)
    return settings
