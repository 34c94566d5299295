"""`site://NAME/path` URLs, which name files at a site and use its login."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Callable
from shlex import quote

from broker.model.errors import BrokerError, InvalidError, NotFoundError, UnavailableError
from broker.model.native import Reply
from broker.model.states import Health
from broker.remote.login import Login
from broker.remote.shell import Collector, Sink
from broker.staging.servers.base import AbsentError, Resumption, shell_path, temporary_beside, version_by_time
from broker.staging.urls import Address

_ABSENT, _DENIED, _NO_DIRECTORY = 70, 71, 72
_CONNECTING_S = 0.05


class SiteServer:
    def __init__(self, login_of: Callable[[str], Login]) -> None:
        self._login_of = login_of

    async def open(self, address: Address) -> None:
        try:
            self._login = self._login_of(address.authority)
        except NotFoundError as error:
            raise InvalidError(str(error)) from None

    async def listing(self, address: Address) -> list[str] | None:
        path, names = quote(shell_path(address)), Collector()
        script = f"""[ -d {path} ] || exit {_NO_DIRECTORY}
            cd {path} && [ -r . ] || exit {_DENIED}
            for name in * .[!.]* ..?*; do ! exists "$name" || printf '%s\\0' "$name"; done"""
        reply = await self._login.download(script, names)
        if reply.status == _NO_DIRECTORY:
            return None
        _check(reply)
        return os.fsdecode(bytes(names.data)).split("\0")[:-1]

    async def read(self, address: Address, sink: Sink, resumption: Resumption) -> None:
        path = quote(shell_path(address))
        script = f"[ -e {path} ] || exit {_ABSENT}; [ -f {path} ] && [ -r {path} ] || exit {_DENIED}"
        status = f'data_choose_stat -L; stat $stat_option "$stat_size $stat_time" {path}; date +%s'
        _check(reply := await self._login.run(f"{script}; {status}"))
        found = re.fullmatch(r"(\d+) (\d+)\n(\d+)\n", reply.stdout)
        offset = await resumption.offset_in(version_by_time(*map(int, found.groups())) if found else None)
        _check(await self._login.download(f"{script}; tail -c +{offset + 1} {path}", sink))

    async def size(self, address: Address) -> int:
        """Return about how many bytes a file or a tree has, or 0 if that is unknown."""
        while self._login.health is Health.CONNECTING:
            await asyncio.sleep(_CONNECTING_S)
        path = quote(shell_path(address))
        script = f'data_choose_stat -L; find -L {path} -type f -exec stat $stat_option "$stat_size" {{}} +'
        reply = await self._login.run(f"{script} | awk '{{ sum += $1 }} END {{ printf \"%.0f\", sum }}'")
        return int(reply.stdout) if re.fullmatch(r"\d{1,18}", reply.stdout) else 0

    async def write(self, address: Address, chunks: AsyncIterator[bytes], size: int) -> None:
        path = shell_path(address)
        directory, temporary = quote(os.path.dirname(path)), quote(temporary_beside(path))
        script = f"""mkdir -p {directory} && [ -w {directory} ] || exit {_DENIED}
            cat >{temporary} && [ $(wc -c <{temporary}) = {size} ] && mv -f {temporary} {quote(path)} ||
                {{ rm -f {temporary}; exit 1; }}"""
        _check(await self._login.upload(script, chunks))

    async def close(self) -> None:
        pass

    def classify(self, error: Exception) -> BrokerError | None:
        return None


def _check(reply: Reply) -> None:
    if reply.status == _ABSENT:
        raise AbsentError("there is no such file; check the URL")
    if reply.status == _DENIED:
        raise InvalidError("permission was denied, or it is no plain file; check the URL")
    if reply.status:
        raise UnavailableError(reply.stderr.strip()[:200] or "the transfer was cut off")
