"""Copies the `site://` inputs that lie at a job's own site there, so that they do not pass the gateway."""

from collections import Counter

from broker.model.actions import SiteInput, Upload
from broker.model.spec import Input, Workplace
from broker.model.spool import input_root
from broker.remote.spool import is_disk_full
from broker.staging.data_sets.site import SiteData
from broker.staging.inputs.paths import InputError
from broker.staging.servers.base import shell_path
from broker.staging.urls import Address, input_name


class NearbyInputs:
    """Call `find` before the upload, and `copy` after it. The copies are made in TOKEN/local."""

    def __init__(self, site: SiteData, action: Upload) -> None:
        self._site, self._token = site, action.allocation.token
        self._uses = [
            (attempt, each)
            for attempt in action.attempts
            if attempt.spec.workplace is Workplace.STAGED and not site.is_community
            for each in attempt.spec.inputs
            if (each.source or "").startswith(f"site://{site.title}/") and not each.executable
        ]
        self._numbers: dict[str, int] = {}

    async def find(self) -> dict[tuple[int, Input], SiteInput]:
        """An input that cannot be copied here is left to the usual transfer, which says what is wrong."""
        if not self._uses:
            return {}
        users = Counter(each.source or "" for _, each in self._uses)
        replies = await self._site.each([("data_can_copy", self._path(url)) for url in users])
        possible = (url for url, reply in zip(users, replies, strict=True) if not reply.status)
        self._numbers = {url: number for number, url in enumerate(possible)}
        return {
            (attempt.place.slot, each): SiteInput(
                f"{input_root(attempt.spec)}/{input_name(each)}",
                f"../local/{self._numbers[each.source]}",
                "move" if users[each.source] == 1 else "copy",
            )
            for attempt, each in self._uses
            if each.source in self._numbers
        }

    async def copy(self) -> None:
        if not self._numbers:
            return
        local = f"{self._site.spool.path}/{self._token}/local"
        commands = [("data_copy", self._path(url), f"{local}/{n}") for url, n in self._numbers.items()]
        failures = {}
        for url, reply in zip(self._numbers, await self._site.each(commands), strict=True):
            if is_disk_full(reply.stdout):
                self._site.checked(reply)
            if reply.status:
                failures[url] = f"an input could not be fetched: {url}: {reply.stdout}; check the URL"
        if failures:
            raise InputError(
                {a.place.slot: failures[e.source] for a, e in self._uses if e.source in failures}
            )

    def _path(self, url: str) -> str:
        return self._site.absolute(shell_path(Address.parse(url)))
