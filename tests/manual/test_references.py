"""The pages, headings, files, commands and options that the manual and `--help` mention all exist."""

import re
import shlex

import pytest

from broker.cli.main import COMMANDS, find_command, main
from tests.manual.pages import PAGES, ROOT, name_of, prose

each_page = pytest.mark.parametrize("page", PAGES, ids=name_of)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_index_links_every_page():
    index = ROOT / "docs/README.md"
    linked = {(index.parent / file).resolve() for file in re.findall(r"\]\(([^)#]+)", prose(index))}
    assert {page.resolve() for page in PAGES} - linked == {index.resolve(), (ROOT / "README.md").resolve()}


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
        monkeypatch.setattr(find_command(each), "handler", lambda args: 0)
    for example in find_command(name).examples:
        typed = re.split(r" (?:[|#]|2?>|&&)", example)[0]
        assert main(shlex.split(typed)) == 0, example
