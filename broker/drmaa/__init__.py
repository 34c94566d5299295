"""This package holds DRMAA 2 for Python (see docs/drmaa2.md), and the bindings in c/ and java/."""

from broker.client.lazy_typing import TYPE_CHECKING

if TYPE_CHECKING:
    from broker.drmaa.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        # The API is imported on demand, because `broker drmaa lib` and the daemon need none of it.
        from importlib import import_module, util

        if util.find_spec(f"{__name__}.{name}"):
            return import_module(f"{__name__}.{name}")
        return getattr(import_module(f"{__name__}.api"), name)
