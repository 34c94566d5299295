import re
import tomllib
from pathlib import Path

import pytest

from broker.adapters.registry import ENTRY_POINT_GROUP, adapter_class, adapter_names
from broker.model.errors import InvalidError
from broker.model.sites import SiteSettings
from tests.adapters.recorded import make_request

MANUAL = Path(__file__).parents[2] / "docs" / "schedulers.md"


def install(directory, monkeypatch, entries):
    metadata = directory / "outside-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: outside\nVersion: 1.0\n")
    lines = [f"[{ENTRY_POINT_GROUP}]", *(f"{name} = {target}" for name, target in entries.items())]
    (metadata / "entry_points.txt").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(directory)


def test_every_name_loads_its_adapter_and_direct_is_tried_last():
    names = adapter_names()
    assert [adapter_class(name).name for name in names] == names
    assert names[-1] == "direct"


def test_an_unknown_name_is_refused_with_the_known_ones():
    with pytest.raises(InvalidError, match="choose one of slurm, gridengine"):
        adapter_class("slrum")


def test_the_manuals_outside_adapter_loads_and_works(tmp_path, monkeypatch):
    section = MANUAL.read_text().partition("## Adding an adapter")[2]
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", section, re.DOTALL))
    (tmp_path / "broker_campus.py").write_text(blocks["python"])
    install(
        tmp_path, monkeypatch, tomllib.loads(blocks["toml"])["project"]["entry-points"][ENTRY_POINT_GROUP]
    )
    assert adapter_names()[0] == "campus"
    campus = adapter_class("campus")(SiteSettings(name="a"))
    assert "--licenses=scratch" in campus.submission(make_request()).command


@pytest.mark.parametrize("target", ["no_such_module:Adapter", "json:loads"])
def test_a_broken_package_is_named_and_harms_no_other_adapter(tmp_path, monkeypatch, target):
    install(tmp_path, monkeypatch, {"broken": target})
    with pytest.raises(InvalidError, match=target):
        adapter_class("broken")
    assert adapter_class("slurm").name == "slurm"
