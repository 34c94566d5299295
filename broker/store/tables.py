"""The schema. Columns are what queries select by; the rest of each record is JSON.

A change here needs a migration: see migrations/versions.
"""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, MetaData, Table, Text

metadata = MetaData()

installation = Table(
    "installation",
    metadata,
    Column("name", Text, primary_key=True),  # of its subdirectory in every spool
    Column("next_number", Integer, nullable=False),
)

submissions = Table(
    "submissions",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("owner", Text, nullable=False),
    Column("key", Text),
    Column("submitted_at", Double, nullable=False),
    Column("live", Boolean, nullable=False),
    Column("progress", Text, nullable=False),
    Index("submissions_by_key", "key"),
    Index("submissions_by_live", "live", "number"),
)

# Apart from their submissions, since they can be large and never change.
specs = Table(
    "specs",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("spec", Text, nullable=False),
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
