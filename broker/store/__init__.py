"""The database: tables, migrations, one writer and the queries."""
