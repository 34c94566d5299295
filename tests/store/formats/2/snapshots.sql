BEGIN TRANSACTION;
CREATE TABLE bases (token, slot, layers, sent_at, swept_at, PRIMARY KEY (token, slot));
CREATE TABLE changes (number, path, accepted, PRIMARY KEY (number, path)) WITHOUT ROWID;
CREATE TABLE chunks (id PRIMARY KEY, data);
INSERT INTO "chunks" VALUES(X'06A33FEA20E5AEF6FBBD55933D6534D3',X'9199C40000CD01A40CCF18F6A112673B040DC41B2F746D702F746D7079307537646F30692F776F726B2F696E707574C432313533343239313A31323A313739383830323230313539343439363031333A31373938383032323031353934343936303133C420719A0E97534F87C89F2399030EA5CD593492AF8F38F25EBBCA02585368DF12E6C400');
CREATE TABLE contents (digest PRIMARY KEY, pack, start, size) WITHOUT ROWID;
INSERT INTO "contents" VALUES(X'719A0E97534F87C89F2399030EA5CD593492AF8F38F25EBBCA02585368DF12E6','a586c4bb509c633f5ae3',0,12);
CREATE TABLE digests (path PRIMARY KEY, identity, digest, read_at) WITHOUT ROWID;
CREATE TABLE failures (
    number, manifest, ended_at, PRIMARY KEY (number, manifest)) WITHOUT ROWID;
CREATE TABLE manifests (name PRIMARY KEY, last_write) WITHOUT ROWID;
INSERT INTO "manifests" VALUES('5fa76a858218734861663773',NULL);
CREATE TABLE needs (pack, manifest, size, PRIMARY KEY (pack, manifest)) WITHOUT ROWID;
INSERT INTO "needs" VALUES('a586c4bb509c633f5ae3','5fa76a858218734861663773',12);
CREATE TABLE own_files (path PRIMARY KEY, stamp, out_dir) WITHOUT ROWID;
CREATE TABLE packs (name PRIMARY KEY, size, data);
INSERT INTO "packs" VALUES('a586c4bb509c633f5ae3',12,X'6173207375626D6974746564');
CREATE TABLE site_members (key, pack, start, header, size, name, mode, mtime);
CREATE TABLE site_packs (name PRIMARY KEY, site, sent_at) WITHOUT ROWID;
CREATE TABLE syncs (id INTEGER PRIMARY KEY, count);
CREATE TABLE trees (
    holder, key, position, chunk, PRIMARY KEY (holder, key, position)) WITHOUT ROWID;
INSERT INTO "trees" VALUES('5fa76a858218734861663773',X'5B22696E707574222C66616C73652C66616C73652C5B5D5D',0,X'06A33FEA20E5AEF6FBBD55933D6534D3');
CREATE TABLE writes (
    id INTEGER PRIMARY KEY AUTOINCREMENT, number, member, name, path, renamed, actual,
    kind, mode, size, mtime, digest, outcome, was_there, follows, written_at);
CREATE INDEX trees_by_chunk ON trees (chunk);
CREATE INDEX contents_by_pack ON contents (pack);
CREATE INDEX needs_by_manifest ON needs (manifest);
CREATE INDEX site_members_by_key ON site_members (key);
CREATE INDEX site_members_by_pack ON site_members (pack);
CREATE INDEX writes_by_path ON writes (path, renamed, number);
CREATE INDEX writes_by_job ON writes (number, member);
DELETE FROM "sqlite_sequence";
COMMIT;
PRAGMA user_version = 1;
