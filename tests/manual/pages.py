"""The manual's pages, and the examples in them."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = sorted(
    [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "systemd/README.md", *ROOT.glob("tests/*/README.md")]
)
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


class Example(NamedTuple):
    page: str
    language: str
    text: str

    def __str__(self):
        return f"{self.page}: {self.text.splitlines()[0][:50]}"

    @property
    def script(self):
        """Return what the reader types, without the prompts and the output of a console example."""
        if self.language != "console":
            return self.text
        return "".join(line[2:] for line in self.text.splitlines(keepends=True) if line.startswith("$ "))


def name_of(page):
    return str(page.relative_to(ROOT))


def prose(page):
    return FENCED.sub("", page.read_text())


def code_names(*pages):
    """Return the identifiers that these pages put between backticks, both dotted and in parts."""
    spans = " ".join(span for page in pages for span in re.findall(r"`([^`]+)`", prose(ROOT / page)))
    return {*re.findall(r"\w+", spans), *re.findall(r"[\w.]+", spans)}


def section(page, heading):
    """Return the text under a second-level heading."""
    _, found, rest = (ROOT / page).read_text().partition(f"\n## {heading}\n")
    assert found, f"{page} has no section {heading!r}"
    return rest.partition("\n## ")[0]


def commands(page, heading):
    """Return the shell examples of a section, in order."""
    blocks = (Example(page, *block) for block in FENCED.findall(section(page, heading)))
    return [block for block in blocks if block.language in ("sh", "console")]


def examples(*languages):
    found = (Example(name_of(page), *block) for page in PAGES for block in FENCED.findall(page.read_text()))
    return [example for example in found if example.language in languages]


def example(page, beginning):
    [found] = (
        Example(page, *block)
        for block in FENCED.findall((ROOT / page).read_text())
        if block[1].startswith(beginning)
    )
    return found
