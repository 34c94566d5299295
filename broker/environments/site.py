"""The environments at one site. Its own files, which `environments.sh` keeps, say what it has."""

import asyncio
import re
import secrets
from collections.abc import AsyncIterator, Coroutine
from contextlib import suppress
from pathlib import PurePosixPath
from shlex import join, quote
from typing import Any, NamedTuple

from broker.environments.archive import Order, Read, send_environment
from broker.environments.platforms import NO_GLIBC, Platform, site_platforms
from broker.environments.tools import remove_leftovers
from broker.model.actions import Upload
from broker.model.environments import Environment
from broker.model.errors import BrokerError, InvalidError, UnavailableError
from broker.model.native import Reply
from broker.model.spool import FORMAT, owner_tag
from broker.model.views import Holding, Transfer
from broker.remote.jobscript import environment_name, runtime_setup
from broker.remote.login import HostFacts, LoginError
from broker.remote.spool import is_disk_full, script
from broker.staging.executor import PeerLostError
from broker.staging.inputs.paths import InputError
from broker.staging.site_access import SiteAccess, SiteUnsuitableError

FIRST_POLL_S, SLOWEST_POLL_S = 0.1, 2
_MAKE_ROOM = "run `broker clean`, or move the site's `spool`"
_NO_LOG = f"its log is empty, so the disk is probably full; {_MAKE_ROOM}"
ACTIVITY = "its environment is being built"

_LISTED = re.compile(r"^(held|free) \w+-(\w+)-\S+-([\d.]+) (\d{1,15})$", re.MULTILINE)


class _FetchError(UnavailableError):
    """The gateway could not fetch the packages for now, which is not the site's fault."""


class _Target(NamedTuple):
    environment: Environment
    owner: str
    platform: Platform

    @property
    def name(self) -> str:
        """Sites that share a spool may differ in their platforms."""
        plain = environment_name(self.owner, self.environment.key)
        return f"{plain}-{self.platform.arch}-{self.platform.glibc_text}"


class _Build:
    """One build, and the uploads that wait for it."""

    def __init__(self, work: Coroutine[Any, Any, None], waiting: list[Transfer]) -> None:
        self.task, self.waiting = asyncio.create_task(work), waiting


class SiteEnvironments:
    def __init__(self, site: SiteAccess) -> None:
        self.keys: frozenset[str] = frozenset()
        self._site = site
        self._builds: dict[str, _Build] = {}
        self._tidied: set[str] = set()
        self._holds = asyncio.Lock()  # A hold must not be released on the strength of an older list.

    async def provide(self, action: Upload) -> None:
        """Make sure that the site has the environment of an upload's jobs."""
        if not (
            environment := action.attempts[0].spec.environment if action.attempts else action.environment
        ):
            return
        shape = action.allocation.shape
        platforms = site_platforms(self._facts, self._site.inventory(), action.allocation.queue)
        platform = next((each for each in platforms if each.arch == shape.needs.arch), platforms[0])
        target = _Target(environment, shape.owner, platform)
        try:
            if shape.owner not in self._tidied:  # The last daemon may have been killed during a build.
                self._tidied.add(shape.owner)
                await self._site.executor_of(shape.owner).run(remove_leftovers)
            if target.name in self._builds or await self._take(target) != "ready":
                with self._site.track([each.job for each in action.attempts], ACTIVITY) as transfer:
                    await self._await_build(target, transfer)
        except (_FetchError, PeerLostError) as error:
            slots = frozenset(each.place.slot for each in action.attempts)
            raise InputError(dict.fromkeys(slots, str(error)), slots) if slots else error from None
        self._report(self.keys | {environment.key})

    async def review(self) -> None:
        """Find out which environments the site has, and have it remove what is left over."""
        with suppress(BrokerError):  # The next review tries again.
            await self._list("environment_review")

    async def clean(self, owner: str, *, frees: bool) -> list[Holding]:
        listed = await self._list(
            f"environment_clean {owner_tag(owner)} {'free' if frees else 'show'}", reports=False
        )
        if frees and listed:
            await self.review()
        sizes = {
            state: [int(kib) * 1024 for each, *_, kib in listed if each == state]
            for state in ("free", "held")
        }
        title = self._site.settings().title
        return [
            Holding(title, "environments", len(each), sum(each), removable=state == "free")
            for state, each in sizes.items()
            if each
        ]

    async def _await_build(self, target: _Target, transfer: Transfer) -> None:
        """A build goes on for as long as any upload waits for it."""
        if not (build := self._builds.get(target.name)):
            waiting: list[Transfer] = []
            build = self._builds[target.name] = _Build(self._build(target, waiting), waiting)
        build.waiting.append(transfer)
        try:
            await asyncio.shield(build.task)
        finally:
            build.waiting[:] = [each for each in build.waiting if each is not transfer]
            if (build.task.done() or not build.waiting) and self._builds.get(target.name) is build:
                del self._builds[target.name]
                build.task.cancel()
                await asyncio.gather(build.task, return_exceptions=True)

    async def _build(self, target: _Target, waiting: list[Transfer]) -> None:
        """Another daemon may be building the same environment, and then this one only waits."""
        self._report(self.keys - {target.environment.key})
        build, is_ours, pause = secrets.token_hex(4), False, FIRST_POLL_S
        while (state := await self._take(target, build)) != "ready":
            if state.startswith("failed"):
                ending = state.removeprefix("failed")
                raise self._unsuitable(target, f"its log ends:{ending}" if ending.strip() else _NO_LOG)
            if state == "building":
                await asyncio.sleep(pause)
                pause = min(pause * 1.1, SLOWEST_POLL_S)
            elif is_ours:
                raise UnavailableError("the build of its environment was cut off at the site")
            else:
                is_ours = await self._send(target, build, waiting)

    async def _send(self, target: _Target, build: str, waiting: list[Transfer]) -> bool:
        """Return False if another daemon was first."""
        is_image = target.environment.kind == "container"
        if not is_image and target.platform.glibc == NO_GLIBC:
            raise self._unsuitable(target, "the site is not Linux with glibc; use --container")
        variables = await self._runtime_variables(target) if is_image else ""
        compressed = not is_image and bool(self._site.login.host) and self._facts.has_gzip
        receive = join(
            ["environment_receive", target.name, build, "gzip -dc" if compressed else "cat", variables]
        )
        replies: list[Reply] = []
        site_failures: list[BrokerError] = []

        async def stream(total: int, read: Read) -> AsyncIterator[bytes]:
            done = 0
            while (piece := await read())[0]:
                done += piece[1]
                for transfer in waiting[:1]:  # The bytes count once, however many uploads wait.
                    transfer.done_bytes, transfer.total_bytes = done, total
                yield piece[0]

        async def send(total: int, read: Read) -> None:
            try:
                replies.append(await self._site.login.upload(self._script(receive), stream(total, read)))
            except LoginError as error:
                site_failures.append(error)

        order = Order(
            target.environment.lock, target.platform, f"{self._store}/{target.name}/{build}", compressed
        )
        try:
            await self._site.executor_of(target.owner).run(send_environment, order, send)
        except InvalidError as error:
            raise self._unsuitable(target, str(error)) from None
        except UnavailableError as error:
            raise _FetchError(f"its environment cannot be fetched; {_on_one_line(str(error))}") from None
        if not replies:
            raise site_failures[0] if site_failures else _FetchError("its environment was not sent")
        if replies[0].status and is_disk_full(replies[0].stderr):
            raise self._unsuitable(target, f"the disk is full; {_MAKE_ROOM}")
        return self._output(replies[0]) == "started"

    async def _runtime_variables(self, target: _Target) -> str:
        """Return the commands that set up Apptainer. It is looked for before a large image is sent."""
        find = f"broker_find_runtime {quote(runtime_setup(self._site.settings()))} >&2"
        tell = 'echo "broker_runtime=$broker_runtime" && awk "$broker_print_variables"'
        reply = await self._site.login.run(f"{script('activate.sh')}\n{find} && {tell}", scheduler=True)
        if reply.status:
            raise self._unsuitable(target, reply.stderr.strip())
        return reply.stdout

    def _unsuitable(self, target: _Target, reason: str) -> SiteUnsuitableError:
        return SiteUnsuitableError(
            f"{target.environment.source} cannot be built there ({target.platform}): {_on_one_line(reason)}"
        )

    async def _take(self, target: _Target, build: str = "none") -> str:
        """Keep the environment from being removed, and return its state."""
        async with self._holds:
            reply = await self._site.login.run(self._script(join(["environment_take", target.name, build])))
        return self._output(reply)

    async def _list(self, command: str, *, reports: bool = True) -> list[tuple[str, str, str, str]]:
        async with self._holds:
            shapes = self._site.shapes_in_use()
            in_use = {
                environment_name(each.owner, each.environment.key) for each in shapes if each.environment
            }
            text = self._script(f"environment_release {quote(' '.join(in_use))}\n{command}")
            reply = await self._site.login.run(f"[ -d {quote(self._store)} ] || exit 0\n{text}")
        listed = _LISTED.findall(self._output(reply))
        if reports:
            glibc = site_platforms(self._facts, None)[0].glibc_text
            self._report(frozenset(key for _, key, built_for, _ in listed if built_for == glibc))
        return listed

    def _report(self, keys: frozenset[str]) -> None:
        if keys != self.keys:
            self.keys = keys
            self._site.on_change()

    @property
    def _facts(self) -> HostFacts:
        if not self._site.login.facts:
            raise LoginError(f"{self._site.name} is not connected")
        return self._site.login.facts

    @property
    def _store(self) -> str:
        """The directory lies beside the spools, so that all the daemons of one account share it."""
        return str(
            PurePosixPath(self._site.spool.path).with_name(
                f"environments-{self._facts.user.replace('/', '')}"
            )
        )

    def _script(self, command: str) -> str:
        opening = (
            f"spool_open {quote(self._site.spool.path)} {FORMAT} && environment_open {quote(self._store)}"
        )
        return f"{opening} || exit\n{command}"

    def _output(self, reply: Reply) -> str:
        if reply.status:
            said = "; ".join(reply.stderr.strip().splitlines()[:3]) or f"status {reply.status}"
            raise UnavailableError(f"{self._site.name}:{self._store}: check the site's `spool` ({said})")
        return reply.stdout.strip()


def _on_one_line(text: str) -> str:
    """A job's reason is shown as one line."""
    return " | ".join(filter(None, (" ".join(line.split()) for line in text.splitlines()))).replace(
        ": | ", ": "
    )
