"""Which faults at the gateway make a site unsuitable for an environment, and which are waited out."""

import errno
import os
from types import SimpleNamespace

import pytest

from broker.environments import archive
from broker.environments.lock import Lock
from broker.environments.tools import ToolError, failure
from broker.model.errors import UnavailableError


@pytest.mark.parametrize(
    ("code", "kind"),
    [(errno.ENOSPC, UnavailableError), (errno.EDQUOT, UnavailableError), (errno.EACCES, ToolError)],
)
async def test_only_a_full_disk_is_tried_again(monkeypatch, code, kind):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(archive, "_check_unchanged", fail)
    order = archive.Order(Lock().encode(), None, "/spool", compressed=False)
    with pytest.raises(kind, match="at the gateway, /state"):
        await archive.send_environment(SimpleNamespace(directory="/state"), order, None)
    assert type(failure("uv", f"error: {os.strerror(code)}")) is kind
