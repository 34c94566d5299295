"""The schema. Columns are what queries select by; the rest of each record is JSON.

A change here needs a migration: see migrations/versions. Rows with a column `number` belong to that
submission, and are erased when it is forgotten. For ON CONFLICT, use the `insert` of SQLAlchemy's
PostgreSQL dialect, which SQLite takes too.
"""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, MetaData, Table, Text

metadata = MetaData()

installation = Table(
    "installation",
    metadata,
    Column("name", Text, primary_key=True),  # of its subdirectory in every spool
    Column("next_number", Integer, nullable=False),
)

# One row, by which a daemon that reconnects to PostgreSQL learns what happened meanwhile. It is never copied.
tenure = Table(
    "tenure",
    metadata,
    Column("holder", Text, primary_key=True),
    Column("commits", BigInteger, nullable=False),
    Column("behind", Boolean, nullable=False),  # it was found to have lost commits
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

# Apart from their submissions, since they can be large and never change.
specs = Table(
    "specs",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("spec", Text, nullable=False),
)

# What a submission waits for, or would if it were retried. Retention leaves these parents alone.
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
    Column("member", Integer, primary_key=True, autoincrement=False),  # 0 outside an array
    Column("state", Text, nullable=False),
    Column("record", Text, nullable=False),
)

allocations = Table(
    "allocations",
    metadata,
    Column("token", Text, primary_key=True),
    Column("record", Text, nullable=False),
)

sites = Table(
    "sites",
    metadata,
    Column("name", Text, primary_key=True),
    Column("record", Text, nullable=False),
)

logins = Table(
    "logins",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("site", Text, primary_key=True),
    Column("record", Text, nullable=False),
)

# The uid that each name of a shared service's users had when it was first seen.
accounts = Table(
    "accounts",
    metadata,
    Column("name", Text, primary_key=True),
    Column("uid", BigInteger, nullable=False),
)

# How far each follower of the log has got.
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

# The jobs whose end a DRMAA program has collected, and the call that did so.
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

# As each program gave it, by the key of its submission.
drmaa2_templates = Table(
    "drmaa2_templates",
    metadata,
    Column("key", Text, primary_key=True),
    Column("session", Text, nullable=False),
    Column("fields", LargeBinary, nullable=False),
)

# Totals by the hour in which attempts ended. They stay when the jobs are forgotten.
usage = Table(
    "usage",
    metadata,
    Column("hour", Integer, primary_key=True, autoincrement=False),
    *(Column(name, Text, primary_key=True) for name in ("owner", "project", "site")),
    Column("runs", BigInteger, nullable=False),
    *(Column(name, Double, nullable=False) for name in ("core_s", "gpu_s", "wait_s", "cost")),
)
