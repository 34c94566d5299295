"""Finds the calls that remote and staging make on the event loop, although a hung mount could block them."""

import builtins
import io
import os
import pwd
import threading
import traceback

_PACKAGES = ("/broker/remote/", "/broker/staging/")
_WITH_PATHS = [(builtins, "open"), (io, "open")]
_WITH_PATHS += [(os, name) for name in ("open", "stat", "lstat", "access", "mkdir", "unlink", "chmod")]


def record_blocking_calls(patch):
    """Returns a list that gets the name and the caller of each such call."""
    found = []

    def recording(real, needs_path):
        def call(target, *rest, **options):
            is_on_loop = threading.current_thread() is threading.main_thread()
            is_harmless = needs_path and (isinstance(target, int) or target == os.devnull)
            if is_on_loop and not is_harmless:
                frames = [frame.f_code for frame, _ in traceback.walk_stack(None)]
                ours = [code for code in frames if any(part in code.co_filename for part in _PACKAGES)]
                if ours:
                    found.append((real.__name__, *(code.co_name for code in ours[:3])))
            return real(target, *rest, **options)

        return call

    for owner, name in _WITH_PATHS:
        patch.setattr(owner, name, recording(getattr(owner, name), needs_path=True))
    for owner, name in ((os, "fsync"), (pwd, "getpwuid")):
        patch.setattr(owner, name, recording(getattr(owner, name), needs_path=False))
    return found
