"""The manual's pages, and the examples in them."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "systemd/README.md"])
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


class Example(NamedTuple):
    page: str
    language: str
    text: str

    def __str__(self):
        return f"{self.page}: {self.text.splitlines()[0][:50]}"

    @property
    def script(self):
        """What is typed, without the prompts and answers of a console."""
        if self.language != "console":
            return self.text
        return "".join(line[2:] for line in self.text.splitlines(keepends=True) if line.startswith("$ "))


def name_of(page):
    return str(page.relative_to(ROOT))


def prose(page):
    return FENCED.sub("", page.read_text())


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
