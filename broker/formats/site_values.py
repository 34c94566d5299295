"""Apply `--account`, `--qos` and `--queue`, whose values may each be for one site, as in `alpha/proj1`."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from broker.model.errors import InvalidError
from broker.model.resources import SITE_NAME, Needs

_OTHER_SITES = "*"
_QUALIFIED = re.compile(rf"(\*|{SITE_NAME})/(.*)", re.DOTALL)


def with_queues(needs: Needs, typed: Iterable[str]) -> Needs:
    queues = tuple(dict.fromkeys(each.removeprefix(f"{_OTHER_SITES}/") for each in typed))
    for each in queues:
        if not each.rpartition("/")[2].strip():
            raise InvalidError(f"--queue {each} names no queue; write long or alpha/long")
    if len(queues) > 1:
        return replace(needs, queue=None, queues=queues)
    return replace(needs, queue=queues[0], queues=()) if queues else needs


def with_accounts(needs: Needs, typed: Iterable[str]) -> Needs:
    account, site_accounts = _merged("--account", typed, needs.account, needs.site_accounts)
    return replace(needs, account=account, site_accounts=site_accounts)


def with_qos(needs: Needs, typed: Iterable[str]) -> Needs:
    qos, site_qos = _merged("--qos", typed, needs.qos, needs.site_qos)
    return replace(needs, qos=qos, site_qos=site_qos)


def _merged(
    flag: str, typed: Iterable[str], general: str | None, earlier: tuple[str, ...]
) -> tuple[str | None, tuple[str, ...]]:
    """Return the value for the other sites, and those for named ones. Typed values replace earlier ones."""
    values: dict[str, str] = {}
    for text in typed:
        site, value = match.groups() if (match := _QUALIFIED.fullmatch(text)) else (_OTHER_SITES, text)
        if not value.strip():
            raise InvalidError(f"{flag} {text} has no value after the site; write {site}/NAME")
        if values.setdefault(site, value) != value:
            where = "without a site" if site == _OTHER_SITES else f"for {site}"
            raise InvalidError(f"{flag} is given several times {where}; keep one, or write SITE/{value}")
    general = values.pop(_OTHER_SITES, general)
    kept = [each for each in earlier if each.partition("/")[0] not in values]
    return general, tuple(sorted([*kept, *map("/".join, values.items())]))
