"""When a shared service looks at the machine's accounts again."""

import asyncio
import logging
import math
import time

from broker.daemon.multiuser.registry import MultiuserRegistry
from broker.model.errors import BrokerError
from broker.remote.transports.login_files import Watch

log = logging.getLogger(__name__)

GLANCE_S = 0.25
REVIEW_S = 30  # a directory service changes no file here
_FILES = ("/etc/passwd", "/etc/shadow", "/etc/group")


async def watch_accounts(agents: MultiuserRegistry) -> None:
    files, reviewed_at = Watch(), -math.inf
    while True:
        try:
            if files.changed() or time.monotonic() >= reviewed_at + REVIEW_S:
                files, reviewed_at = Watch(), time.monotonic()
                files.add(_FILES)
                await agents.review_accounts()
            await agents.dismiss_barred()
        except Exception as error:  # giving up would let barred users' jobs start
            log.error("accounts are not followed: %s", error, exc_info=not isinstance(error, BrokerError))
            await asyncio.sleep(REVIEW_S)
        await asyncio.sleep(GLANCE_S)
