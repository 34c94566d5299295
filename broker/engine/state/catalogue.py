"""The data sets by id and by name, and the jobs that name them."""

from collections.abc import Iterable

from broker.model.data_sets import names_published, names_read
from broker.model.ids import JobId
from broker.model.records import DataSet, Submission

JobsByName = dict[tuple[str, str], dict[JobId, None]]  # The keys are owners and names.


class Catalogue:
    """`readers` and `publishers` cover the live submissions, including their jobs that have ended."""

    def __init__(self, records: Iterable[DataSet]) -> None:
        self.records: dict[str, DataSet] = {}
        self.named: dict[tuple[str, str], DataSet] = {}
        self.readers: JobsByName = {}
        self.publishers: JobsByName = {}
        for record in records:
            self.put(record)

    def put(self, record: DataSet) -> None:
        old, self.records[record.id] = self.records.get(record.id), record
        if not record.is_removed:
            self.named[record.owner, record.name] = record
        elif old and not old.is_removed:
            del self.named[record.owner, record.name]

    def add_submission(self, submission: Submission) -> None:
        for index, names in ((self.readers, names_read), (self.publishers, names_published)):
            for name, job in names(submission.spec, submission.number):
                index.setdefault((submission.owner, name), {})[job] = None

    def remove_submission(self, submission: Submission) -> None:
        for index, names in ((self.readers, names_read), (self.publishers, names_published)):
            for name, job in set(names(submission.spec, submission.number)):
                del index[key := (submission.owner, name)][job]
                if not index[key]:
                    del index[key]
