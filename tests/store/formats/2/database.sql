BEGIN TRANSACTION;
CREATE TABLE accounts (
	name TEXT NOT NULL, 
	uid BIGINT NOT NULL, 
	PRIMARY KEY (name)
);
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0011');
CREATE TABLE allocations (
	token TEXT NOT NULL, 
	record TEXT NOT NULL, 
	PRIMARY KEY (token)
);
INSERT INTO "allocations" VALUES('bfomiymbf3ztyf','{"token":"bfomiymbf3ztyf","site":"here","queue":"default","shape":{"owner":"root","resources":{},"needs":{},"shared_directory":null,"freight":[],"environment":null,"data_sets":[]},"layout":{},"tasks":1,"created_at":1798785375.8927429,"avoid_hosts":[],"role":"native","pilots":{},"workers":0,"last_start_s":0,"stage":"answered","answered_at":1798785375.9096904,"doubts":0,"unwanted":[],"kept":{}}');
CREATE TABLE cursors (
	name TEXT NOT NULL, 
	seq BIGINT NOT NULL, 
	PRIMARY KEY (name)
);
CREATE TABLE data_sets (
	id TEXT NOT NULL, 
	record TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "data_sets" VALUES('02e9366bca84c3c1','{"id":"02e9366bca84c3c1","owner":"root","name":"ref","origin":"site://here@ROOT@/reference","created_at":1798785376.0186245,"size":14,"files":1,"copies":{"here":{"path":"@ROOT@/reference","state":"whole","fingerprint":"2761179199 49","is_adopted":true}},"key":"2714b086e2f1d2d7b3418fdddaae6a7c"}');
CREATE TABLE drmaa2_sessions (
	name TEXT NOT NULL, 
	id TEXT NOT NULL, 
	contact TEXT NOT NULL, 
	PRIMARY KEY (name)
);
CREATE TABLE drmaa2_templates (
	"key" TEXT NOT NULL, 
	session TEXT NOT NULL, 
	fields BLOB NOT NULL, 
	PRIMARY KEY ("key")
);
CREATE TABLE drmaa_reaped (
	number INTEGER NOT NULL, 
	member INTEGER NOT NULL, 
	token TEXT NOT NULL, 
	PRIMARY KEY (number, member)
);
CREATE TABLE installation (
	name TEXT NOT NULL, 
	next_number INTEGER NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "installation" VALUES('bd078814b5c0',7);
CREATE TABLE jobs (
	number INTEGER NOT NULL, 
	member INTEGER NOT NULL, 
	state TEXT NOT NULL, 
	record TEXT NOT NULL, 
	PRIMARY KEY (number, member)
);
INSERT INTO "jobs" VALUES(1,1,'done','{"id":[1,1],"state":"done","cause":"exited","attempts":[{"site":"here","queue":"default","place":["b2pdd7x1yw6m1m",1],"placed_at":1798785375.68338,"native_id":"6020","started_at":1798785375.747839,"host":"vm","record":{"code":0,"walltime_s":0.01,"cpu_s":0.0},"ending":{"cause":"exited","reason":"it exited with code 0"},"ended_at":1798785375.747839,"logs":{"stdout":"@ROOT@/work/broker-1.1.out","stderr":"@ROOT@/work/broker-1.1.err"}}],"ended_at":1798785375.7565591}');
INSERT INTO "jobs" VALUES(1,2,'done','{"id":[1,2],"state":"done","cause":"exited","attempts":[{"site":"here","queue":"default","place":["b2pdd7x1yw6m1m",2],"placed_at":1798785375.68338,"native_id":"6021","started_at":1798785375.747839,"host":"vm","record":{"code":0,"walltime_s":0.01,"cpu_s":0.0},"ending":{"cause":"exited","reason":"it exited with code 0"},"ended_at":1798785375.747839,"logs":{"stdout":"@ROOT@/work/broker-1.2.out","stderr":"@ROOT@/work/broker-1.2.err"}}],"ended_at":1798785375.7565591}');
INSERT INTO "jobs" VALUES(2,0,'failed','{"id":[2,null],"state":"failed","reason":"it exited with code 3","cause":"exited","attempts":[{"site":"here","queue":"default","place":["bkmyii921ovm0o",1],"placed_at":1798785375.769716,"native_id":"6069","started_at":1798785375.8240788,"host":"vm","record":{"code":3,"walltime_s":0.0,"cpu_s":0.0},"ending":{"cause":"exited","reason":"it exited with code 3"},"ended_at":1798785375.8240788,"logs":{"stdout":"@ROOT@/work/broker-2.out","stderr":"@ROOT@/work/broker-2.err"}}],"ended_at":1798785375.8320289}');
INSERT INTO "jobs" VALUES(4,0,'running','{"id":[4,null],"state":"running","attempts":[{"site":"here","queue":"default","place":["bfomiymbf3ztyf",1],"placed_at":1798785375.8927429,"native_id":"6102","started_at":1798785375.9478946,"host":"vm"}]}');
CREATE TABLE logins (
	owner TEXT NOT NULL, 
	site TEXT NOT NULL, 
	record TEXT NOT NULL, 
	PRIMARY KEY (owner, site)
);
CREATE TABLE parents (
	number INTEGER NOT NULL, 
	parent INTEGER NOT NULL, 
	PRIMARY KEY (number, parent)
);
INSERT INTO "parents" VALUES(5,4);
CREATE TABLE sites (
	name TEXT NOT NULL, 
	record TEXT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "sites" VALUES('here','{"name":"here","drained":false,"abandoned":false,"spool":"@ROOT@/spool","scheduler":"direct","has_queue":false,"inventory":{"queues":[{"name":"default","machines":["vm"],"is_default":true,"closed":null,"max_walltime_s":null,"default_walltime_s":null,"max_nodes":null,"max_cpus":null,"max_memory_per_node":null,"slots":null,"pending_jobs":0,"pending_cpus":0,"hides_backlog":false,"preemptible":false,"whole_nodes":false,"schedules_memory":true,"boots_nodes":false}],"machines":[{"name":"vm","cpus":2,"free_cpus":2,"state":"up","memory_bytes":25273532416,"free_memory_bytes":null,"virtual_memory_bytes":25273532416,"gpus":{},"free_gpus":0,"features":[],"arch":"x86_64","os":"linux","os_version":"7.3.0-fc-v793","sockets":1,"cores_per_socket":2,"threads_per_core":1,"load":2.98}],"maintenance":[],"version":null,"user":"root","max_array_size":null,"warnings":[]},"surveyed_at":1798785375.6809754,"bytes_per_s":null}');
CREATE TABLE specs (
	number INTEGER NOT NULL, 
	spec TEXT NOT NULL, 
	PRIMARY KEY (number)
);
INSERT INTO "specs" VALUES(1,'{"command":["true"],"directory":"@ROOT@/work","name":"sweep","array":{"indices":{"runs":[[1,2]]}}}');
INSERT INTO "specs" VALUES(2,'{"command":["sh","-c","exit 3","sh"],"directory":"@ROOT@/work","name":"failure"}');
INSERT INTO "specs" VALUES(3,'{"command":["true"],"directory":"@ROOT@/work","name":"unwanted","hold":true}');
INSERT INTO "specs" VALUES(4,'{"command":["sh","-c","until [ -e \"$1\" ]; do sleep 0.05; done; echo kept >result; echo said","sh","@ROOT@/gate"],"directory":"@ROOT@/work","name":"uncollected"}');
INSERT INTO "specs" VALUES(5,'{"command":["true"],"directory":"@ROOT@/work","name":"child","after":[{"job":"4"}]}');
INSERT INTO "specs" VALUES(6,'{"command":["cat","input"],"directory":"@ROOT@/work","name":"held","inputs":[{"source":"input"}],"hold":true}');
CREATE TABLE submissions (
	number INTEGER NOT NULL, 
	owner TEXT NOT NULL, 
	"key" TEXT, 
	submitted_at DOUBLE NOT NULL, 
	live BOOLEAN NOT NULL, 
	progress TEXT NOT NULL, 
	PRIMARY KEY (number)
);
INSERT INTO "submissions" VALUES(1,'root','194e8626fa29a9a32e14c4cb888f4194',1798785375.68338,0,'{"counts":{"done":2},"ended_at":1798785375.7565591}');
INSERT INTO "submissions" VALUES(2,'root','9c9e779a9688294a58a780c3c317a8cb',1.79878537576971602438e+09,0,'{"counts":{"failed":1},"ended_at":1798785375.8320289}');
INSERT INTO "submissions" VALUES(3,'root','36b45b8798264fbe42ceac75e5afb978',1.79878537584039926533e+09,0,'{"counts":{"cancelled":1},"unplaced":{"cancelled":{"runs":[[0,0]]}},"endings":{"cancelled":{"cause":"cancelled","reason":"cancelled on request"}},"ended_at":1798785375.8820474}');
INSERT INTO "submissions" VALUES(4,'root','047d318fb0b56a65bbd0c31499aa3270',1.79878537589274287221e+09,1,'{"counts":{"running":1}}');
INSERT INTO "submissions" VALUES(5,'root','4221d927f16ff338d7ea4687aa1f6d02',1.79878537590091395377e+09,1,'{"counts":{"waiting":1},"unplaced":{"waiting":{"runs":[[0,0]]}},"awaiting":[{"runs":[[0,0]]}]}');
INSERT INTO "submissions" VALUES(6,'root','bf3a2b6ebd462caab4a20504014e44be',1.79878537591840910914e+09,1,'{"counts":{"held":1},"unplaced":{"held":{"runs":[[0,0]]}},"manifests":[["1441107d5edaac72416ec9bf",{"runs":[[0,0]]}]]}');
CREATE TABLE tenure (
	holder TEXT NOT NULL, 
	commits BIGINT NOT NULL, 
	behind BOOLEAN NOT NULL, 
	PRIMARY KEY (holder)
);
INSERT INTO "tenure" VALUES('',0,0);
CREATE TABLE transitions (
	seq INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	number INTEGER NOT NULL, 
	record TEXT NOT NULL
);
INSERT INTO "transitions" VALUES(1,1,'{"time":1798785375.68338,"job":[1,null],"state":"waiting","reason":"submitted","site":null,"indices":{"runs":[[1,2]]}}');
INSERT INTO "transitions" VALUES(2,1,'{"time":1798785375.68338,"job":[1,1],"state":"staging-in","reason":"its files are on their way to here","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(3,1,'{"time":1798785375.68338,"job":[1,2],"state":"staging-in","reason":"its files are on their way to here","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(4,1,'{"time":1798785375.7110634,"job":[1,1],"state":"queued","reason":"in here''s queue default","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(5,1,'{"time":1798785375.7110634,"job":[1,2],"state":"queued","reason":"in here''s queue default","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(6,1,'{"time":1798785375.747839,"job":[1,1],"state":"running","reason":null,"site":"here","indices":null}');
INSERT INTO "transitions" VALUES(7,1,'{"time":1798785375.747839,"job":[1,1],"state":"staging-out","reason":"its files are on their way from here","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(8,1,'{"time":1798785375.747839,"job":[1,2],"state":"running","reason":null,"site":"here","indices":null}');
INSERT INTO "transitions" VALUES(9,1,'{"time":1798785375.747839,"job":[1,2],"state":"staging-out","reason":"its files are on their way from here","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(10,1,'{"time":1798785375.7565591,"job":[1,1],"state":"done","reason":null,"site":"here","indices":null}');
INSERT INTO "transitions" VALUES(11,1,'{"time":1798785375.7565591,"job":[1,2],"state":"done","reason":null,"site":"here","indices":null}');
INSERT INTO "transitions" VALUES(12,2,'{"time":1798785375.769716,"job":[2,null],"state":"waiting","reason":"submitted","site":null,"indices":null}');
INSERT INTO "transitions" VALUES(13,2,'{"time":1798785375.769716,"job":[2,null],"state":"staging-in","reason":"its files are on their way to here","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(14,2,'{"time":1798785375.785048,"job":[2,null],"state":"queued","reason":"in here''s queue default","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(15,2,'{"time":1798785375.8240788,"job":[2,null],"state":"running","reason":null,"site":"here","indices":null}');
INSERT INTO "transitions" VALUES(16,2,'{"time":1798785375.8240788,"job":[2,null],"state":"staging-out","reason":"its files are on their way from here","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(17,2,'{"time":1798785375.8320289,"job":[2,null],"state":"failed","reason":"it exited with code 3","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(18,3,'{"time":1798785375.8403993,"job":[3,null],"state":"held","reason":"held on request; `broker release` lets it go","site":null,"indices":null}');
INSERT INTO "transitions" VALUES(19,3,'{"time":1798785375.8820474,"job":[3,null],"state":"cancelled","reason":"cancelled on request","site":null,"indices":null}');
INSERT INTO "transitions" VALUES(20,4,'{"time":1798785375.8927429,"job":[4,null],"state":"waiting","reason":"submitted","site":null,"indices":null}');
INSERT INTO "transitions" VALUES(21,4,'{"time":1798785375.8927429,"job":[4,null],"state":"staging-in","reason":"its files are on their way to here","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(22,5,'{"time":1798785375.900914,"job":[5,null],"state":"waiting","reason":"submitted","site":null,"indices":null}');
INSERT INTO "transitions" VALUES(23,4,'{"time":1798785375.9096904,"job":[4,null],"state":"queued","reason":"in here''s queue default","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(24,6,'{"time":1798785375.918409,"job":[6,null],"state":"held","reason":"held on request; `broker release` lets it go","site":null,"indices":null}');
INSERT INTO "transitions" VALUES(25,4,'{"time":1798785375.9478946,"job":[4,null],"state":"running","reason":null,"site":"here","indices":null}');
CREATE TABLE usage (
	hour INTEGER NOT NULL, 
	owner TEXT NOT NULL, 
	project TEXT NOT NULL, 
	site TEXT NOT NULL, 
	runs BIGINT NOT NULL, 
	core_s DOUBLE NOT NULL, 
	gpu_s DOUBLE NOT NULL, 
	wait_s DOUBLE NOT NULL, 
	cost DOUBLE NOT NULL, 
	PRIMARY KEY (hour, owner, project, site)
);
INSERT INTO "usage" VALUES(499662,'root','','here',3,0.02,0.0,1.8328094482421875e-01,0.0);
CREATE INDEX submissions_by_key ON submissions ("key");
CREATE INDEX submissions_by_live ON submissions (live, number);
CREATE INDEX transitions_by_number ON transitions (number);
CREATE INDEX drmaa_reaped_by_token ON drmaa_reaped (token);
CREATE INDEX parents_by_parent ON parents (parent);
CREATE INDEX submissions_by_owner ON submissions (owner, number);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('transitions',25);
COMMIT;
PRAGMA user_version = 0;
