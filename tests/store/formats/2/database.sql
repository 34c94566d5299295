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
INSERT INTO "alembic_version" VALUES('0010');
CREATE TABLE allocations (
	token TEXT NOT NULL, 
	record TEXT NOT NULL, 
	PRIMARY KEY (token)
);
INSERT INTO "allocations" VALUES('b7os5r5pybiiaz','{"token":"b7os5r5pybiiaz","site":"here","queue":"default","shape":{"owner":"root","resources":{},"needs":{},"shared_directory":null,"freight":[]},"layout":{},"tasks":1,"created_at":1798595453.2219763,"avoid_hosts":[],"role":"native","pilots":{},"workers":0,"last_start_s":0,"stage":"answered","answered_at":1798595453.3237934,"doubts":0,"unwanted":[],"kept":{}}');
CREATE TABLE cursors (
	name TEXT NOT NULL, 
	seq BIGINT NOT NULL, 
	PRIMARY KEY (name)
);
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
INSERT INTO "installation" VALUES('f74b2bddd070',7);
CREATE TABLE jobs (
	number INTEGER NOT NULL, 
	member INTEGER NOT NULL, 
	state TEXT NOT NULL, 
	record TEXT NOT NULL, 
	PRIMARY KEY (number, member)
);
INSERT INTO "jobs" VALUES(1,1,'done','{"id":[1,1],"state":"done","cause":"exited","attempts":[{"site":"here","queue":"default","place":["bc1ac9dmcwn2kh",1],"placed_at":1798595452.4438233,"native_id":"1983","started_at":1798595452.638988,"host":"vm","record":{"code":0,"walltime_s":0.04,"cpu_s":0.01},"ending":{"cause":"exited","reason":"it exited with code 0"},"ended_at":1798595452.638988,"logs":{"stdout":"@ROOT@/work/broker-1.1.out","stderr":"@ROOT@/work/broker-1.1.err"}}],"ended_at":1798595452.7193735}');
INSERT INTO "jobs" VALUES(1,2,'done','{"id":[1,2],"state":"done","cause":"exited","attempts":[{"site":"here","queue":"default","place":["bc1ac9dmcwn2kh",2],"placed_at":1798595452.4438233,"native_id":"1984","started_at":1798595452.638988,"host":"vm","record":{"code":0,"walltime_s":0.03,"cpu_s":0.01},"ending":{"cause":"exited","reason":"it exited with code 0"},"ended_at":1798595452.638988,"logs":{"stdout":"@ROOT@/work/broker-1.2.out","stderr":"@ROOT@/work/broker-1.2.err"}}],"ended_at":1798595452.7193735}');
INSERT INTO "jobs" VALUES(2,0,'failed','{"id":[2,null],"state":"failed","reason":"it exited with code 3","cause":"exited","attempts":[{"site":"here","queue":"default","place":["bu6nj9ret0zr41",1],"placed_at":1798595452.7793946,"native_id":"2106","started_at":1798595452.9773066,"host":"vm","record":{"code":3,"walltime_s":0.03,"cpu_s":0.0},"ending":{"cause":"exited","reason":"it exited with code 3"},"ended_at":1798595453.024546,"logs":{"stdout":"@ROOT@/work/broker-2.out","stderr":"@ROOT@/work/broker-2.err"}}],"ended_at":1798595453.0458014}');
INSERT INTO "jobs" VALUES(4,0,'running','{"id":[4,null],"state":"running","attempts":[{"site":"here","queue":"default","place":["b7os5r5pybiiaz",1],"placed_at":1798595453.2219763,"native_id":"2181","started_at":1798595453.3476267,"host":"vm"}]}');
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
INSERT INTO "sites" VALUES('here','{"name":"here","drained":false,"abandoned":false,"spool":"@ROOT@/spool","scheduler":"direct","has_queue":false,"inventory":{"queues":[{"name":"default","machines":["vm"],"is_default":true,"closed":null,"max_walltime_s":null,"default_walltime_s":null,"max_nodes":null,"max_cpus":null,"max_memory_per_node":null,"slots":null,"pending_jobs":0,"pending_cpus":0,"hides_backlog":false,"preemptible":false,"whole_nodes":false,"schedules_memory":true,"boots_nodes":false}],"machines":[{"name":"vm","cpus":2,"free_cpus":2,"state":"up","memory_bytes":25273536512,"free_memory_bytes":null,"virtual_memory_bytes":25273536512,"gpus":{},"free_gpus":0,"features":[],"arch":"x86_64","os":"linux","os_version":"7.3.0-fc-v793","sockets":1,"cores_per_socket":2,"threads_per_core":1,"load":5.82}],"maintenance":[],"version":null,"user":"root","max_array_size":null,"warnings":[]},"surveyed_at":1798595452.4355514}');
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
INSERT INTO "submissions" VALUES(1,'root','6de6ade2fc829b90502ee1c3c6cadd3e',1.79859545244382333759e+09,0,'{"counts":{"done":2},"ended_at":1798595452.7193735}');
INSERT INTO "submissions" VALUES(2,'root','ad45a3c15b16df7abfb07b72082539ea',1.79859545277939462666e+09,0,'{"counts":{"failed":1},"ended_at":1798595453.0458014}');
INSERT INTO "submissions" VALUES(3,'root','9d88f155183e063ea3abd55201e3cd1d',1.79859545307789969442e+09,0,'{"counts":{"cancelled":1},"unplaced":{"cancelled":{"runs":[[0,0]]}},"endings":{"cancelled":{"cause":"cancelled","reason":"cancelled on request"}},"ended_at":1798595453.188301}');
INSERT INTO "submissions" VALUES(4,'root','996e27d9e8923349e486aaf116cba6b2',1.79859545322197628015e+09,1,'{"counts":{"running":1}}');
INSERT INTO "submissions" VALUES(5,'root','f4bddcb67406cd33ea1aece00938ed17',1.79859545324944853782e+09,1,'{"counts":{"waiting":1},"unplaced":{"waiting":{"runs":[[0,0]]}},"awaiting":[{"runs":[[0,0]]}]}');
INSERT INTO "submissions" VALUES(6,'root','af2cbd2f671eadadacb81026de7cfe91',1.79859545329010319715e+09,1,'{"counts":{"held":1},"unplaced":{"held":{"runs":[[0,0]]}},"manifests":[["e404d14fb0e19416226b3cec",{"runs":[[0,0]]}]]}');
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
INSERT INTO "transitions" VALUES(1,1,'{"time":1798595452.4438233,"job":[1,null],"state":"waiting","reason":"submitted","site":null,"indices":{"runs":[[1,2]]}}');
INSERT INTO "transitions" VALUES(2,1,'{"time":1798595452.4438233,"job":[1,1],"state":"staging-in","reason":"its files are on their way to here","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(3,1,'{"time":1798595452.4438233,"job":[1,2],"state":"staging-in","reason":"its files are on their way to here","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(4,1,'{"time":1798595452.5590928,"job":[1,1],"state":"queued","reason":"in here''s queue default","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(5,1,'{"time":1798595452.5590928,"job":[1,2],"state":"queued","reason":"in here''s queue default","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(6,1,'{"time":1798595452.638988,"job":[1,1],"state":"running","reason":null,"site":"here","indices":null}');
INSERT INTO "transitions" VALUES(7,1,'{"time":1798595452.638988,"job":[1,1],"state":"staging-out","reason":"its files are on their way from here","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(8,1,'{"time":1798595452.638988,"job":[1,2],"state":"running","reason":null,"site":"here","indices":null}');
INSERT INTO "transitions" VALUES(9,1,'{"time":1798595452.638988,"job":[1,2],"state":"staging-out","reason":"its files are on their way from here","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(10,1,'{"time":1798595452.7193735,"job":[1,1],"state":"done","reason":null,"site":"here","indices":null}');
INSERT INTO "transitions" VALUES(11,1,'{"time":1798595452.7193735,"job":[1,2],"state":"done","reason":null,"site":"here","indices":null}');
INSERT INTO "transitions" VALUES(12,2,'{"time":1798595452.7793946,"job":[2,null],"state":"waiting","reason":"submitted","site":null,"indices":null}');
INSERT INTO "transitions" VALUES(13,2,'{"time":1798595452.7793946,"job":[2,null],"state":"staging-in","reason":"its files are on their way to here","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(14,2,'{"time":1798595452.9223812,"job":[2,null],"state":"queued","reason":"in here''s queue default","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(15,2,'{"time":1798595452.9773066,"job":[2,null],"state":"running","reason":null,"site":"here","indices":null}');
INSERT INTO "transitions" VALUES(16,2,'{"time":1798595453.024546,"job":[2,null],"state":"staging-out","reason":"its files are on their way from here","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(17,2,'{"time":1798595453.0458014,"job":[2,null],"state":"failed","reason":"it exited with code 3","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(18,3,'{"time":1798595453.0778997,"job":[3,null],"state":"held","reason":"held on request; `broker release` lets it go","site":null,"indices":null}');
INSERT INTO "transitions" VALUES(19,3,'{"time":1798595453.188301,"job":[3,null],"state":"cancelled","reason":"cancelled on request","site":null,"indices":null}');
INSERT INTO "transitions" VALUES(20,4,'{"time":1798595453.2219763,"job":[4,null],"state":"waiting","reason":"submitted","site":null,"indices":null}');
INSERT INTO "transitions" VALUES(21,4,'{"time":1798595453.2219763,"job":[4,null],"state":"staging-in","reason":"its files are on their way to here","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(22,5,'{"time":1798595453.2494485,"job":[5,null],"state":"waiting","reason":"submitted","site":null,"indices":null}');
INSERT INTO "transitions" VALUES(23,6,'{"time":1798595453.2901032,"job":[6,null],"state":"held","reason":"held on request; `broker release` lets it go","site":null,"indices":null}');
INSERT INTO "transitions" VALUES(24,4,'{"time":1798595453.3237934,"job":[4,null],"state":"queued","reason":"in here''s queue default","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(25,4,'{"time":1798595453.3476267,"job":[4,null],"state":"running","reason":null,"site":"here","indices":null}');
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
INSERT INTO "usage" VALUES(499609,'root','','here',3,0.1,0.0,5.88241338729858398437e-01,0.0);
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
