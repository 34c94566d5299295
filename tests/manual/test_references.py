"""What the manual and `--help` point to exists: pages, headings, files, commands and options."""

import re
import shlex
from importlib import import_module

import pytest

from broker.cli.command import Command
from broker.cli.main import COMMANDS, main
from tests.manual.pages import PAGES, ROOT, name_of, prose

each_page = pytest.mark.parametrize("page", PAGES, ids=name_of)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def command_named(name) -> Command:
    return getattr(import_module(f"broker.cli.{COMMANDS[name][0]}"), name.replace(" ", "_"))


@each_page
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_links_every_page():
    linked = set(re.findall(r"\]\(([^)#]+)", prose(ROOT / "README.md")))
    assert set(map(name_of, PAGES)) - linked == {"README.md"}


@each_page
def test_files_of_the_project_exist(page):
    paths = re.findall(r"`([a-z]+/[\w./*-]*\.(?:py|sh|yml)|(?:tests|broker)/[\w./*-]+)`", prose(page))
    roots = (ROOT, ROOT / "broker", ROOT / "config")
    patterns = [path.replace("/N/", "/*/") for path in paths]
    assert [each for each in patterns if not any(any(root.glob(each)) for root in roots)] == []


@each_page
def test_commands_and_their_options_exist(page, capsys):
    for typed in re.findall(r"(?:`|^(?:\$ )?|\$\()broker ([a-z][^`\n#)|&]*)", page.read_text(), re.MULTILINE):
        words = typed.partition(" -- ")[0].split()
        name = " ".join(words[:2]) if " ".join(words[:2]) in COMMANDS else words[0]
        assert main([*name.split(), "--help"]) == 0
        known = re.findall(r"--[\w-]+", capsys.readouterr().out)
        assert [word for word in words if re.fullmatch(r"--[\w-]+", word) and word not in known] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_the_examples_in_help_are_accepted(name, monkeypatch):
    for each in COMMANDS:
        monkeypatch.setattr(command_named(each), "handler", lambda args: 0)
    for example in command_named(name).examples:
        typed = re.split(r" (?:[|#]|2?>|&&)", example)[0]
        assert main(shlex.split(typed)) == 0, example
