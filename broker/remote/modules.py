"""Lists the modules that a login at a site can load."""

import re
import time
from shlex import quote

from broker.model.errors import BrokerError
from broker.model.inventory import Modules
from broker.remote.login import Login

MAX_AGE_S = 86400
RECENT_S = 30  # A job is refused only on a list that is at most this old.
_RETRY_S = 3600  # A list that could not be read is tried again after this long.
_LONGEST_S = 20  # The scheduler's commands wait meanwhile.
_LARGEST = 256 * 1024

# Lmod's `avail` may answer from an outdated cache, so the files are listed too. Its `spider` is not used: it
# can take minutes, and it misses the paths that a modulefile works out only when it is loaded.
_LIST = r"""
LC_ALL=C LMOD_PAGER=none MODULES_PAGER= MODULES_COLOR=never LMOD_COLORIZE=no
export LC_ALL LMOD_PAGER MODULES_PAGER MODULES_COLOR LMOD_COLORIZE
unset MODULES_AVAIL_TERSE_OUTPUT MODULES_AVAIL_INDEPTH
if [ -n "${LMOD_CMD-}" ]; then
    "$LMOD_CMD" sh --terse --show_hidden avail 2>&1 >/dev/null || exit
elif command=${MODULES_CMD:-$(command -v modulecmd)}; then
    case $command in *.tcl) [ -x "$command" ] || tclsh=tclsh ;; esac
    # Versions before 4.6 have no --all.
    ${tclsh-} "$command" sh avail --terse --all 2>&1 >/dev/null ||
        ${tclsh-} "$command" sh avail --terse 2>&1 >/dev/null || exit
elif [ -n "${MODULEPATH-}${MODULESHOME-}" ] || env | grep -q '^BROKER_FUNCTION_[0-9]*=BASH_FUNC_module'; then
    exit 1
elif command -v module >/dev/null; then
    exit 1
fi
IFS=: kind=flat
set -f
for directory in ${MODULEPATH-}; do
    cd "$directory" 2>/dev/null || continue
    find -L . -type f 2>/dev/null
    if [ $kind = flat ] && grep -RqsE "$1" .; then kind=hierarchical; fi
done
echo "end $kind"
"""
# A modulefile that includes other code might extend the path there.
_EXTENDS_PATH = r"MODULEPATH|module[[:space:]]+use|^[[:space:]]*source|(dofile|loadfile|require) *\("
_ENTRY = re.compile(r"^(?:\./)?([^\s(/][^\s(]*)(?:\(([^)\n]*)\))?", re.MULTILINE)


def is_outdated(modules: Modules, max_age_s: float) -> bool:
    most = min(max_age_s, _RETRY_S) if modules.listing is None else max_age_s
    return not 0 <= time.time() - modules.read_at < most


async def read_modules(login: Login, timeout_s: float) -> Modules:
    """A list that is incomplete for any reason counts as unknown."""
    now, seconds = time.time(), max(int(min(_LONGEST_S, timeout_s / 2)), 1)
    listing = f"sh -c {quote(_LIST)} sh {quote(_EXTENDS_PATH)}"
    script = f'bound=; timeout 9 true 2>/dev/null && bound="timeout {seconds}"; $bound {listing} </dev/null'
    try:
        reply = await login.run(script, scheduler=True)
    except BrokerError:
        return Modules(read_at=now)
    return Modules(read_at=now) if reply.status or login.prelude_problem else parse_modules(reply.stdout, now)


def parse_modules(output: str, now: float) -> Modules:
    listing, _, last = output.rstrip().rpartition("\n")
    if last not in ("end flat", "end hierarchical"):
        return Modules(read_at=now)
    names = set()
    for entry, symbols in _ENTRY.findall(listing):
        names.add(name := entry.removesuffix(".lua").rstrip("/"))
        if not symbols.startswith("@"):  # Environment Modules lists further versions as in `gcc/12(new:12)`.
            names.update(f"{name.rpartition('/')[0]}/{each}" for each in re.findall(r"\b\d[^:]*", symbols))
    modules = Modules.of(names, now, is_flat=last == "end flat")
    return modules if len(modules.listing or b"") <= _LARGEST else Modules(read_at=now)
