"""The processor architecture and glibc version that an environment is built for."""

import platform
from typing import NamedTuple

from broker.model.inventory import Inventory, canonical_arch
from broker.remote.login import HostFacts

Version = tuple[int, int]

NO_GLIBC = (0, 0)
USUAL_GLIBC = (2, 28)  # Enterprise Linux 8 has this one. It is assumed for a site that has not answered.


class Platform(NamedTuple):
    arch: str
    glibc: Version

    def __str__(self) -> str:
        return f"{self.arch} with glibc {self.glibc_text}"

    @property
    def glibc_text(self) -> str:
        return f"{self.glibc[0]}.{self.glibc[1]}"

    def runs(self, built_for: "Platform") -> bool:
        return self.arch == built_for.arch and self.glibc >= built_for.glibc


def parse_version(text: str) -> Version:
    major, minor, *_ = *text.split("."), ""
    return (int(major), int(minor)) if major.isdecimal() and minor.isdecimal() else NO_GLIBC


def gateway_platform() -> Platform:
    return Platform(canonical_arch(platform.machine()), parse_version(platform.libc_ver()[1]))


def site_platforms(facts: HostFacts, inventory: Inventory | None, queue: str | None = None) -> list[Platform]:
    """Return the platforms of a site's machines, or of one queue's. Only the login node tells its glibc."""
    queues, machines = (inventory.queues, inventory.machines) if inventory else ((), ())
    names = {name for each in queues if queue in (None, each.name) for name in each.machines}
    login = canonical_arch(facts.arch)
    found = {each.arch or login for each in machines if each.name in names} or {login}
    ordered = sorted(found, key=lambda arch: (arch != login, arch))
    return [Platform(arch, parse_version(facts.glibc)) for arch in ordered]
