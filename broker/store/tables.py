"""The schema. Columns are what queries select by; the rest of each record is JSON.

A change here needs a migration: see migrations/versions. Rows with a column `number` belong to that
submission, and are erased when it is forgotten. For ON CONFLICT, use the `insert` of SQLAlchemy's
PostgreSQL dialect, which SQLite takes too.
"""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, MetaData, Table, Text

metadata = MetaData()


def _record_table(name: str, *keys: str) -> Table:
    key_columns = (Column(key, Text, primary_key=True) for key in keys)
    return Table(name, metadata, *key_columns, Column("record", Text, nullable=False))


installation = Table(
    "installation",
    metadata,
    Column("name", Text, primary_key=True),  # This names its subdirectory in every spool.
    Column("next_number", Integer, nullable=False),
)

# This one row tells a daemon that reconnects to PostgreSQL what happened meanwhile. It is never copied.
tenure = Table(
    "tenure",
    metadata,
    Column("holder", Text, primary_key=True),
    Column("commits", BigInteger, nullable=False),
    Column("behind", Boolean, nullable=False),  # The database was found to have lost commits.
)

submissions = Table(
    "submissions",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("owner", Text, nullable=False),
    # Ranges of keys are asked for, so they must sort by byte whatever the database's language.
    Column("key", Text().with_variant(Text(collation="C"), "postgresql")),
    Column("submitted_at", Double, nullable=False),
    Column("live", Boolean, nullable=False),
    Column("progress", Text, nullable=False),
    Index("submissions_by_key", "key"),
    Index("submissions_by_live", "live", "number"),
    Index("submissions_by_owner", "owner", "number"),
)

# Specs are kept apart from their submissions, because they can be large and never change.
specs = Table(
    "specs",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("spec", Text, nullable=False),
)

# A submission waits for these parents, or would if it were retried, so retention leaves them alone.
parents = Table(
    "parents",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("parent", Integer, primary_key=True, autoincrement=False),
    Index("parents_by_parent", "parent"),
)

jobs = Table(
    "jobs",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("member", Integer, primary_key=True, autoincrement=False),  # This is 0 outside an array.
    Column("state", Text, nullable=False),
    Column("record", Text, nullable=False),
    Column("site", Text),
    Column("cause", Text),
    Column("started_at", Double),
)

search_terms = Table(
    "search_terms",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("kind", Text, primary_key=True),
    Column("is_whole", Boolean, primary_key=True),  # Otherwise `text` is only how the term begins.
    Column("text", Text().with_variant(Text(collation="C"), "postgresql"), primary_key=True),
    Index("search_terms_by_text", "kind", "is_whole", "text"),
    sqlite_with_rowid=False,
)

allocations = _record_table("allocations", "token")
sites = _record_table("sites", "name")
data_sets = _record_table("data_sets", "id")
timings = _record_table("timings", "key")
logins = _record_table("logins", "owner", "site")
suspensions = _record_table("suspensions", "owner")

accounts = Table(
    "accounts",
    metadata,
    Column("name", Text, primary_key=True),
    Column("uid", BigInteger, nullable=False),
)

cursors = Table(
    "cursors",
    metadata,
    Column("name", Text, primary_key=True),
    Column("seq", BigInteger, nullable=False),
)

transitions = Table(
    "transitions",
    metadata,
    Column("seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("number", Integer, nullable=False),
    Column("record", Text, nullable=False),
    Index("transitions_by_number", "number"),
    sqlite_autoincrement=True,
)

notifications = Table(
    "notifications",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("seq", BigInteger, primary_key=True, autoincrement=False),
    Column("sender", Text, primary_key=True),
    Column("position", Integer, primary_key=True, autoincrement=False),
    Column("due", Double),
    Column("record", Text, nullable=False),
    Index("notifications_by_due", "due"),
)

# A row says that a DRMAA program has collected a job's end, and by which call.
drmaa_reaped = Table(
    "drmaa_reaped",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("member", Integer, primary_key=True, autoincrement=False),
    Column("token", Text, nullable=False),
    Index("drmaa_reaped_by_token", "token"),
)

drmaa2_sessions = Table(
    "drmaa2_sessions",
    metadata,
    Column("name", Text, primary_key=True),
    Column("id", Text, nullable=False),
    Column("contact", Text, nullable=False),
)

# A template is kept as its program gave it, under the key of its submission.
drmaa2_templates = Table(
    "drmaa2_templates",
    metadata,
    Column("key", Text, primary_key=True),
    Column("session", Text, nullable=False),
    Column("fields", LargeBinary, nullable=False),
)

# Usage is summed by the hour in which attempts ended. The totals stay when the jobs are deleted.
usage = Table(
    "usage",
    metadata,
    Column("hour", Integer, primary_key=True, autoincrement=False),
    *(Column(name, Text, primary_key=True) for name in ("owner", "project", "site")),
    Column("runs", BigInteger, nullable=False),
    *(Column(name, Double, nullable=False) for name in ("core_s", "gpu_s", "wait_s", "cost")),
)
