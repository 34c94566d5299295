"""A site's modules are listed with the real Lmod of the lab's `centre`."""

import secrets
import time
from shlex import quote
from unittest.mock import AsyncMock, Mock

import pytest

from broker.model.inventory import Inventory, Modules
from broker.model.native import Reply
from broker.model.sites import SiteSettings
from broker.remote.modules import parse_modules, read_modules
from broker.remote.scheduler import Scheduler
from broker.remote.transports.base import LoginError
from tests.lab import lab

FILES = {
    "gcc/12.2.lua": "",
    "gcc/.13.lua": "",
    "secret/1.lua": "",
    "deep/er/1.0": "#%Module",
    ".modulerc.lua": 'module_alias("cc", "gcc/12.2") module_version("gcc/12.2", "2024")',
    "secret/.modulerc.lua": 'hide_version("secret/1")',
}


def login_giving(run):
    return Mock(run=AsyncMock(side_effect=run), prelude_problem=None)


@pytest.mark.lab
async def test_what_lmod_can_load_is_never_missing():
    root = f"/tmp/modules-{secrets.token_hex(4)}"

    def in_login(script, scheduler=True):
        return lab.ssh("centre", f"bash -lc {quote(f'module use {root}/core; {script}')}")

    def write(name, text):
        return f"mkdir -p $(dirname {root}/{name}) && echo {quote(text)} >{root}/{name}\n"

    names = ["tool", "gcc", "gcc/12", "gcc/.13", "gcc/2024", "gcc/default", "cc", "secret/1", "deep/er"]
    lab.ssh("centre", "".join(write(f"core/{name}", text) for name, text in FILES.items()))
    try:
        loadable = in_login(f"for m in {' '.join(names)} gcc/9 x; do (module load $m) && echo $m; done")
        flat = await read_modules(login_giving(in_login), 60)
        lab.ssh("centre", write("core/mpi/1.lua", f'prepend_path("MODULEPATH", "{root}/mpi")'))
        hierarchy = await read_modules(login_giving(in_login), 60)
    finally:
        lab.ssh("centre", f"rm -r {root}")
    assert loadable.stdout.split() == names
    assert [name for name in (*names, "gcc/9", "x") if flat.first_missing([name])] == ["gcc/9", "x"]
    assert (flat.first_missing(["gcc", "fftw"]), hierarchy.first_missing(["mpi", "fftw"])) == ("fftw", None)


def test_the_listing_of_environment_modules():
    listing = "/opt/modules:\ncc(@)\ngcc/.13 <H>\ngcc/12.2(default:2024) <L>\n./gcc/12.2\nend flat\n"
    modules = parse_modules(listing, 0)
    assert modules.first_missing(["cc", "gcc/.13", "gcc/2024", "gcc/12.2", "opt"]) == "opt"


@pytest.mark.parametrize("outcome", [Reply(124, "gcc/1\n"), Reply(0, "gcc/1\n"), LoginError("no answer")])
async def test_a_list_that_was_cut_short_rules_nothing_out(outcome):
    assert (await read_modules(login_giving([outcome]), 60)).first_missing(["fftw"]) is None


async def test_a_survey_lists_modules_only_when_they_are_old():
    empty = Inventory(queues=(), machines=())
    adapter = Mock(site=SiteSettings(name="a"), inventory_commands=dict, parse_inventory=lambda _: empty)
    scheduler = Scheduler(adapter, login_giving([Reply(0, "new/1\nend flat\n")]), Mock(), Mock())
    earlier = Inventory(queues=(), machines=(), modules=Modules.of(["old"], time.time() - 600, is_flat=True))
    assert (await scheduler.survey(earlier)).modules == earlier.modules
    assert (await scheduler.survey(earlier, 30)).modules.first_missing(["new", "old"]) == "old"
