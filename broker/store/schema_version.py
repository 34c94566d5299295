"""Migrate the schema with Alembic, and refuse a database whose version is unknown."""

from functools import cache

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, inspect

from broker.model.errors import UnavailableError


class VersionError(UnavailableError):
    pass


def _config() -> Config:
    config = Config()
    config.set_main_option("script_location", "broker.store:migrations")
    return config


@cache
def scripts() -> ScriptDirectory:
    return ScriptDirectory.from_config(_config())


def revision_of(connection: Connection, name: str) -> str | None:
    """Return None for an empty database."""
    revision = MigrationContext.configure(connection).get_current_revision()
    if revision is None and inspect(connection).get_table_names():
        raise VersionError(f"the database {name} has tables that are not broker's; name another")
    if revision and revision not in (script.revision for script in scripts().walk_revisions()):
        raise VersionError(
            f"the database {name} was written by a newer broker (its schema is {revision}, and this one "
            f"knows up to {scripts().get_current_head()}); upgrade this one"
        )
    return revision


def migrate(connection: Connection, name: str, to: str = "head") -> None:
    if revision_of(connection, name) != scripts().get_current_head():
        config = _config()
        config.attributes["connection"] = connection
        command.upgrade(config, to)
