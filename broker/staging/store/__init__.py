"""One user's records at the gateway: an SQLite file, the tables in it, and the snapshots' packs."""
