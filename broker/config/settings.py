"""Read `broker.toml` into `Settings`. The top-level tables and the keys of a site are listed here."""

import os
import re
from collections.abc import Mapping
from datetime import datetime
from functools import partial
from typing import Any

from msgspec import Struct

from broker.adapters.registry import adapter_class, adapter_names
from broker.adapters.slurm import Slurm
from broker.config import values
from broker.config.document import BadKeyError, Reader, line_of, parse, read_entries, read_keys, read_text
from broker.config.mappings import read_mappings
from broker.config.policies import policy_name
from broker.config.tables import (
    FileSettings,
    Remote,
    Service,
    StoreSettings,
    read_files,
    read_remote,
    read_service,
    read_store,
)
from broker.formats.reading import Mappings
from broker.model.errors import InvalidError
from broker.model.inventory import Maintenance
from broker.model.native import MAX_NATIVE_ARRAY
from broker.model.notify_urls import url_problems
from broker.model.resources import SITE_NAME
from broker.model.scheduling import Scheduling, UserSettings
from broker.model.sites import Community, Machines, QueueSettings, SiteSettings

_SITE_NAME = re.compile(SITE_NAME)
_SSH_KEYS = ("port", "user", "key", "known_hosts", "ssh_config", "transport")
_MOST_MACHINES = 100_000
_LOGIN_FILES = ("key", "known_hosts", "ssh_config")
_LOGIN_KEYS = ("user", *_LOGIN_FILES, "transport", "spool", "account", "qos")
_CAPS: dict[str, Reader] = {"max_jobs": values.count, "max_cpus": values.count}
_WINDOW = "{ from = 2030-01-31T08:00:00, until = 2030-01-31T18:00:00 }"


class Settings(Struct, frozen=True):
    sites: dict[str, SiteSettings]
    metrics_listen: tuple[str, int] | None = None
    scheduling: Scheduling = Scheduling()
    store: StoreSettings = StoreSettings()
    files: FileSettings = FileSettings()
    remote: Remote | None = None
    categories: dict[str, str] = {}  # Each DRMAA job category stands for options of `broker submit`.
    hook: tuple[str, ...] = ()  # This command runs when a job ends.
    hook_timeout: float = 60
    notify: tuple[str, ...] = ()  # These secret URLs are told of every submission's end.
    service: Service | None = None  # A personal daemon has None.
    portable: Mappings = {}


def load_settings(path: str) -> Settings:
    """A missing file, or one without sites, gives the single site `local`."""
    return parse_settings(read_text(path), path)


def parse_settings(text: str, path: str) -> Settings:
    directory = os.path.dirname(os.path.abspath(path))
    sections: dict[str, Reader] = {
        "sites": partial(read_entries, read=partial(parse_site, directory=directory)),
        "metrics": partial(read_keys, readers={"listen": values.listen_address}),
        "scheduling": _scheduling,
        "store": read_store,
        "files": read_files,
        "service": read_service,
        "remote": partial(read_remote, directory=directory),
        "categories": _table_of(_submit_options),
        "portable": read_mappings,
        "hooks": partial(_hooks, directory=directory),
    }
    try:
        found = read_keys(parse(text, path), sections)
        for site in found.get("sites", {}).values():
            _check_sharing(site, "service" in found)
    except BadKeyError as error:
        raise InvalidError(f"{path}:{line_of(text, error.keys)}: {error}") from None
    sites = found.pop("sites", None) or {"local": SiteSettings(name="local", scheduler="direct")}
    listen, hooks = found.pop("metrics", {}).get("listen"), found.pop("hooks", {})
    return Settings(sites, listen, **hooks, **found)


def _hooks(table: object, directory: str) -> dict[str, Any]:
    """Return the fields of `Settings` that the table sets."""
    readers: dict[str, Reader] = {
        "on_end": partial(values.command, directory=directory),
        "timeout": values.period,
        "notify": _notify_urls,
    }
    fields = {"on_end": "hook", "timeout": "hook_timeout", "notify": "notify"}
    return {fields[key]: value for key, value in read_keys(table, readers).items()}


def _notify_urls(value: object) -> tuple[str, ...]:
    """Never quote the value in an error, because it is secret."""
    urls = [each.strip() if isinstance(each, str) else "" for each in values.one_or_more(value)]
    for problem in url_problems(urls):
        raise InvalidError(problem)
    return tuple(dict.fromkeys(urls))


def parse_site(name: str, table: object, directory: str) -> SiteSettings:
    """Read one `[sites.NAME]` table. Relative paths of local files start at `directory`."""
    if not _SITE_NAME.fullmatch(name):
        raise InvalidError(f"{name!r} cannot name a site; use up to 64 letters, digits, _ and -")
    if not isinstance(table, Mapping):
        raise InvalidError("a site's keys belong under a heading with its name, such as [sites.alpha]")
    found = read_keys(table, _site_readers(directory))
    for key in _SSH_KEYS:
        if key in found and "host" not in found:
            raise BadKeyError((key,), "a site without `host` is this machine; add `host`, or remove this key")
    if "budget" in found and not found.get("price"):
        raise BadKeyError(("budget",), "nothing is spent without a `price`; add that, or remove this key")
    site = SiteSettings(name=name, **found)
    _check_slurm_keys(site)
    return site


def _check_slurm_keys(site: SiteSettings) -> None:
    given: list[tuple[str, ...]] = [(key,) for key in ("cluster", "machines") if getattr(site, key)]
    given += [("queues", name, "machines") for name, queue in site.queues.items() if queue.machines]
    if given and not (site.scheduler and issubclass(adapter_class(site.scheduler), Slurm)):
        raise BadKeyError(given[0], 'only Slurm has a use for this; set `scheduler = "slurm"`, or remove it')


def parse_login(table: Mapping[str, object]) -> dict[str, Any]:
    """Read the keys that a user of a shared service may set for their own login."""
    for key, value in table.items():
        if key not in _LOGIN_KEYS:
            raise InvalidError(f"the administrator sets {key!r:.40}; you can give {', '.join(_LOGIN_KEYS)}")
        if len(str(value)) > 4096 or (key in _LOGIN_FILES and not str(value).startswith("/")):
            raise InvalidError(f"`{key}` is too long, or is no path that starts with /; correct it")
    return read_keys(table, _site_readers("/"))


def _check_sharing(site: SiteSettings, is_service: bool) -> None:
    for key, is_wrong, problem in (
        *(
            (key, not is_service, "only a shared service has this; add [service]")
            for key in ("groups", "community")
        ),
        *(
            (key, is_service, "each user has their own; for one in common, see `community`")
            for key in ("user", "key")
        ),
        ("community", not site.host, "jobs on this machine run as their owners; remove it, or add `host`"),
    ):
        if is_wrong and getattr(site, key):
            raise BadKeyError(("sites", site.name, key), problem)


def _community(name: str, table: object, directory: str) -> Community:
    key = partial(values.local_path, directory=directory)
    found = read_keys(
        table, {"user": values.word, "account": values.word, "users": _names, "groups": _names, "key": key}
    )
    if not _SITE_NAME.fullmatch(name):
        raise InvalidError("use up to 64 letters, digits, _ and - for its name")
    if not found.keys() >= {"user", "key"} or not (found.get("users") or found.get("groups")):
        raise InvalidError("give its `user` and `key`, and the `users` or `groups` that share it")
    return Community(**found)


def _cluster(value: object) -> str:
    if not re.fullmatch(r"\w[\w.-]*", name := values.word(value)) or name == "all":
        raise InvalidError("name one cluster, as `sacctmgr show clusters` does; give each a site of its own")
    return name


def _machines(table: object) -> Machines:
    readers: dict[str, Reader] = {
        "count": partial(values.count, most=_MOST_MACHINES),
        "cpus": values.count,
        "memory": values.size,
        "gpus": values.whole,
    }
    found = read_keys(table, readers)
    if not found.keys() >= {"count", "cpus"}:
        raise InvalidError("give their `count` and the `cpus` of each, as in { count = 100, cpus = 64 }")
    return Machines(**found)


def _names(value: object) -> tuple[str, ...]:
    if value == []:
        raise InvalidError("it is empty; name one, or remove the key")
    return tuple(map(values.word, values.one_or_more(value)))


def _table_of(read: Reader) -> Reader:
    return partial(read_entries, read=lambda _name, value: read(value))


def _submit_options(value: object) -> str:
    values.arguments(value)  # Splitting reports an unclosed quote now instead of at the first job.
    return values.text(value)


_QUEUE_READERS: dict[str, Reader] = {
    "enabled": values.flag,
    "account": values.word,
    "qos": values.word,
    "submit_args": values.arguments,
    "launcher": values.text,
    "parallel_environment": values.word,
    "mpi_environment": values.word,
    "memory_resource": values.word,
    "memory_per": partial(values.choice, known=("cpu", "node", "job")),
    "memory_unit": partial(values.choice, known=("KB", "MB", "GB")),
    "gpu_resource": values.word,
    "machines": _machines,
}


def _site_readers(directory: str) -> dict[str, Reader]:
    local_path = partial(values.local_path, directory=directory)
    return {
        "host": values.hosts,
        "port": values.port,
        "user": values.word,
        "key": local_path,
        "known_hosts": local_path,
        "ssh_config": local_path,
        "transport": partial(values.choice, known=("asyncssh", "openssh")),
        "scheduler": lambda value: values.choice(value, adapter_names()),
        "cluster": _cluster,
        "spool": values.word,
        "cache": values.size_or_zero,
        "prelude": values.script,
        "shared_paths": values.absolute_paths,
        "software": _table_of(values.script),
        "attributes": _table_of(values.attribute),
        "queues": _table_of(lambda table: QueueSettings(**read_keys(table, _QUEUE_READERS))),
        "cpus": values.count,
        "memory": values.size,
        "poll": values.period,
        "refresh": values.period,
        "grace": values.delay,
        "timeout": values.period,
        "wait_for_verdict": values.flag,
        "move_after": values.delay,
        "speed": values.factor,
        "price": values.amount,
        "budget": values.amount,
        "maintenance": _maintenance,
        "match_modules": values.flag,
        "allow_race": values.flag,
        "pack_time": values.period,
        "max_queued": values.count,
        "max_array": partial(values.count, most=MAX_NATIVE_ARRAY),
        "max_connects_per_hour": values.count,
        "groups": _names,
        "community": partial(read_entries, read=partial(_community, directory=directory)),
        **_QUEUE_READERS,
    }


def _scheduling(table: object) -> Scheduling:
    readers: dict[str, Reader] = {
        "policy": policy_name,
        "max_moves": values.whole,
        "ageing": values.period,
        "half_life": values.period,
        "reserve_after": values.delay,
        "users": partial(read_entries, read=_user),
        "projects": partial(read_entries, read=_project),
    }
    return Scheduling(**read_keys(table, readers | _CAPS))


def _user(_name: str, table: object) -> UserSettings:
    return UserSettings(**read_keys(table, {"share": values.factor} | _CAPS))


def _project(_name: str, table: object) -> float:
    return float(read_keys(table, {"share": values.factor}).get("share", 1))


def _maintenance(value: object) -> tuple[Maintenance, ...]:
    return tuple(map(_window, values.one_or_more(value)))


def _window(table: object) -> Maintenance:
    if not isinstance(table, dict):
        raise InvalidError(f"expected a list of {_WINDOW}")
    found = read_keys(table, {"from": _moment, "until": _moment})
    if len(found) < 2 or found["until"] <= found["from"]:
        raise InvalidError(f"it needs a `from` and a later `until`, as in {_WINDOW}")
    return Maintenance(start=found["from"], end=found["until"])


def _moment(value: object) -> float:
    if not isinstance(value, datetime) or not 1971 <= value.year < 9999:
        raise InvalidError("expected a date with its time and no quotes, such as 2030-01-31T08:00:00")
    return value.timestamp()
