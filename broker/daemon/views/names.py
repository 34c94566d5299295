"""The names and labels of a submission's jobs, with placeholders filled in and secrets hidden."""

import re
from functools import cached_property

from broker.model.ids import JobId
from broker.model.placeholders import ARRAY_SIZE, PLACEHOLDER, values_for
from broker.model.spec import JobSpec
from broker.staging.redaction import HIDDEN, redacted_text, secret_columns
from broker.staging.urls import without_password


class JobNames:
    def __init__(self, spec: JobSpec) -> None:
        self.spec = spec
        self.title = without_password(spec.title)  # This and `common_labels` keep their placeholders.
        self.common_labels = {key: redacted_text(value) for key, value in spec.labels.items()}
        self.name_varies = "{" in spec.title
        self.labels_vary = any("{" in value for value in spec.labels.values())

    def name(self, job: JobId) -> str:
        if not self.name_varies:
            return self.title
        name = self._filled(self.spec.name, job)
        if not name and self.spec.command:
            name = self._filled(self.spec.command[0], job).rpartition("/")[2]
        return without_password(name)

    def labels(self, job: JobId) -> dict[str, str]:
        if not self.labels_vary:
            return self.common_labels
        return {key: redacted_text(self._filled(value, job)) for key, value in self.spec.labels.items()}

    def public_name(self, number: int) -> str:
        """Return the name that the jobs have in common, for a place where other people can read it."""
        name = PLACEHOLDER.sub("", self.title) if self.spec.array else self.name(JobId(number))
        return re.sub(r"\S*://\S*", "", redacted_text(name))

    def _filled(self, text: str, job: JobId) -> str:
        values = values_for(self.spec, job) | self._common_values
        return PLACEHOLDER.sub(lambda match: values.get(match[0], match[0]), text)

    @cached_property
    def _common_values(self) -> dict[str, str]:
        size = len(self.spec.array.indices) if self.spec.array else 1
        return {f"{{{column}}}": HIDDEN for column in secret_columns(self.spec)} | {ARRAY_SIZE: str(size)}
