BEGIN TRANSACTION;
CREATE TABLE bases (token, slot, layers, sent_at, swept_at, PRIMARY KEY (token, slot));
CREATE TABLE changes (number, path, accepted, PRIMARY KEY (number, path)) WITHOUT ROWID;
CREATE TABLE chunks (id PRIMARY KEY, data);
INSERT INTO "chunks" VALUES(X'A3C1D620A8B92E0EB35ED14760BBC0AD',X'9199C40000CD01A40CCF18F69EA174FCD1A1C41B2F746D702F746D703574376E665F735F2F776F726B2F696E707574C432313130303235373A31323A313739383739393531373437303734303839373A31373938373939353137343730373430383937C420719A0E97534F87C89F2399030EA5CD593492AF8F38F25EBBCA02585368DF12E6C400');
CREATE TABLE contents (digest PRIMARY KEY, pack, start, size) WITHOUT ROWID;
INSERT INTO "contents" VALUES(X'719A0E97534F87C89F2399030EA5CD593492AF8F38F25EBBCA02585368DF12E6','a8df9f9de1fadb11c1f3',0,12);
CREATE TABLE digests (path PRIMARY KEY, identity, digest, read_at) WITHOUT ROWID;
CREATE TABLE failures (
    number, manifest, ended_at, PRIMARY KEY (number, manifest)) WITHOUT ROWID;
CREATE TABLE manifests (name PRIMARY KEY, last_write) WITHOUT ROWID;
INSERT INTO "manifests" VALUES('af0854990d9b9efb2e78b961',NULL);
CREATE TABLE needs (pack, manifest, size, PRIMARY KEY (pack, manifest)) WITHOUT ROWID;
INSERT INTO "needs" VALUES('a8df9f9de1fadb11c1f3','af0854990d9b9efb2e78b961',12);
CREATE TABLE own_files (path PRIMARY KEY, stamp, out_dir) WITHOUT ROWID;
CREATE TABLE packs (name PRIMARY KEY, size, data);
INSERT INTO "packs" VALUES('a8df9f9de1fadb11c1f3',12,X'6173207375626D6974746564');
CREATE TABLE site_members (key, pack, start, header, size, name, mode, mtime);
CREATE TABLE site_packs (name PRIMARY KEY, site, sent_at) WITHOUT ROWID;
CREATE TABLE syncs (id INTEGER PRIMARY KEY, count);
CREATE TABLE trees (
    holder, key, position, chunk, PRIMARY KEY (holder, key, position)) WITHOUT ROWID;
INSERT INTO "trees" VALUES('af0854990d9b9efb2e78b961',X'5B22696E707574222C66616C73652C66616C73652C5B5D5D',0,X'A3C1D620A8B92E0EB35ED14760BBC0AD');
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
