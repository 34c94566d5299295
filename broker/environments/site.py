"""The environments at one site."""

from broker.model.actions import Upload
from broker.model.views import Holding
from broker.staging.site_access import SiteAccess


class SiteEnvironments:
    def __init__(self, site: SiteAccess) -> None:
        self.keys: frozenset[str] = frozenset()
        self._site = site

    async def provide(self, action: Upload) -> None:
        """Make sure that the site has the environment of an upload's jobs."""

    async def review(self) -> None:
        """Find out which environments the site has."""

    async def clean(self, owner: str, *, frees: bool) -> list[Holding]:
        return []
