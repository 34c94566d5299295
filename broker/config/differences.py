"""Name what differs between two configs. Values are left out, because some are secret."""

from collections.abc import Iterator, Mapping

from msgspec import Struct
from msgspec.structs import asdict

from broker.config.settings import Settings

# These fields of `Settings` are named otherwise in the file.
_KEYS = {"hook": "hooks.on_end", "hook_timeout": "hooks.timeout", "notify": "hooks.notify", "keep_s": "keep"}


def differences(old: Settings, new: Settings) -> list[str]:
    """Return phrases such as `added sites.beta` and `changed sites.alpha.poll`."""
    return list(_compare(old, new, ""))


def _compare(old: object, new: object, path: str) -> Iterator[str]:
    if isinstance(old, Struct) and isinstance(new, Struct):
        old, new = (
            {_KEYS.get(key, key): value for key, value in asdict(each).items()} for each in (old, new)
        )
    if not (isinstance(old, Mapping) and isinstance(new, Mapping)):
        yield from [f"changed {path}"] * (old != new)
        return
    for key in {**old, **new}:
        inner = f"{path}.{key}" if path else key
        if key in old and key in new:
            yield from _compare(old[key], new[key], inner)
        else:
            yield f"{'added' if key in new else 'removed'} {inner}"
