"""In a FileSweep, each job gets its own copy of a staged file, with the tokens in it replaced."""

import re
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from broker.formats.jsdl.filesystems import FileSystems
from broker.formats.jsdl.staging import staged_name
from broker.formats.reading import MAX_FILE_BYTES
from broker.formats.xml_report import Node, Report, shown
from broker.model.errors import InvalidError
from broker.model.spec import Input

MAX_CHARACTERS = 32 * 1024 * 1024  # This limits the sum over all copies of all jobs.


class Templates:
    def __init__(self, report: Report, root: Node, include: Callable[[str], bytes]) -> None:
        self._report = report
        self._include = include
        self.sweeps = [node for node in root.walk() if node.name == "FileSweep"]
        self._texts: dict[str, str] = {}
        self._characters = 0
        self._unseen = {token: None for sweep in self.sweeps for token in sweep.all("FileToken")}
        for token in self._unseen:
            if not token.attributes.get("value"):
                report.refuse(token, 'FileToken does not say what to replace; add value="TOKEN"')

    def fill(self, values: Mapping[Node, str], systems: FileSystems) -> None:
        """Turn one job's templates into its copies. `values` are those of the tokens that it sweeps."""
        files: dict[str, tuple[Node, dict[Node, None]]] = {}
        for sweep in self.sweeps:
            for node in sweep.all("TemplateFile") or [sweep.part("TemplateFile")]:
                _, tokens = files.setdefault(staged_name(self._report, node, systems), (node, {}))
                tokens |= dict.fromkeys(sweep.all("FileToken"))
        for name, (node, tokens) in files.items():
            staged = systems.files.inputs.get(name)
            if staged is None:
                self._report.refuse(node, f"{shown(name)} is not staged in; add a DataStaging with a Source")
            template = self._text(node, staged)
            for token in tokens:
                if token in self._unseen and token.attributes["value"] in template:
                    del self._unseen[token]
            text = self._copy(node, template, self._replacements(list(tokens), values))
            systems.files.inputs[name] = replace(staged, source=None, text=text)

    def warn_of_unseen(self) -> None:
        for token in self._unseen:
            self._report.ignore(token, f"no template holds {shown(token.attributes['value'])}", warn=True)

    def _replacements(self, tokens: list[Node], values: Mapping[Node, str]) -> dict[str, str]:
        defaults, swept = {}, {}
        for token in tokens:
            word = token.attributes["value"]
            if "assignDefault" in token.attributes:
                defaults[word] = token.attributes["assignDefault"]
            if token in values:
                if word in swept:
                    self._report.refuse(token, f"two parameters change the token {shown(word)}; keep one")
                swept[word] = values[token]
        return defaults | swept

    def _copy(self, node: Node, template: str, replacements: Mapping[str, str]) -> str:
        """Replace in one pass, longest token first, so that neither a value nor the N in N2 is replaced."""
        self._spend(node, len(template))
        if not replacements:
            return template
        tokens = "|".join(map(re.escape, sorted(replacements, key=len, reverse=True)))
        return re.sub(tokens, lambda found: self._counted(node, replacements[found[0]]), template)

    def _counted(self, node: Node, value: str) -> str:
        self._spend(node, len(value))
        return value

    def _spend(self, node: Node, characters: int) -> None:
        self._characters += characters
        if self._characters > MAX_CHARACTERS:
            self._report.refuse(node, f"the copies pass {MAX_CHARACTERS:,} characters; split the sweep")

    def _text(self, node: Node, staged: Input) -> str:
        if staged.source is None:
            return staged.text or ""
        if "://" in staged.source:
            self._report.refuse(node, "a template is read at the submit; fetch it, and stage the local file")
        if staged.source not in self._texts:
            try:
                data = self._include(staged.source)
                if len(data) > MAX_FILE_BYTES:
                    raise InvalidError("a template may be at most 16 MiB; stage its data apart")
                self._texts[staged.source] = data.decode()
            except UnicodeDecodeError:
                self._report.refuse(node, f"{shown(staged.source)} is not Unicode text; save it as UTF-8")
            except InvalidError as error:
                self._report.refuse(node, str(error))
        return self._texts[staged.source]
