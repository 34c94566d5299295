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
INSERT INTO "alembic_version" VALUES('0013');
CREATE TABLE allocations (
	token TEXT NOT NULL, 
	record TEXT NOT NULL, 
	PRIMARY KEY (token)
);
INSERT INTO "allocations" VALUES('b5bld64qyzbufx','{"token":"b5bld64qyzbufx","site":"here","queue":"default","shape":{"owner":"root","resources":{},"needs":{},"shared_directory":null,"freight":[],"environment":null,"data_sets":[]},"layout":{},"tasks":1,"created_at":1798800143.4860764,"avoid_hosts":[],"role":"native","pilots":{},"workers":0,"last_start_s":0,"stage":"answered","answered_at":1798800143.6599672,"doubts":0,"unwanted":[],"kept":{},"swept_at":null}');
CREATE TABLE cursors (
	name TEXT NOT NULL, 
	seq BIGINT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "cursors" VALUES('notifications',19);
CREATE TABLE data_sets (
	id TEXT NOT NULL, 
	record TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "data_sets" VALUES('c60c1342f801347d','{"id":"c60c1342f801347d","owner":"root","name":"ref","origin":"site://here@ROOT@/reference","created_at":1798800144.0449133,"size":14,"files":1,"copies":{"here":{"path":"@ROOT@/reference","state":"whole","fingerprint":"3523254107 49","is_adopted":true}},"key":"8b4975e84288b531578a301a956ad549"}');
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
INSERT INTO "installation" VALUES('153fb71ce7ea',7);
CREATE TABLE jobs (
	number INTEGER NOT NULL, 
	member INTEGER NOT NULL, 
	state TEXT NOT NULL, 
	record TEXT NOT NULL, site TEXT, cause TEXT, started_at DOUBLE, 
	PRIMARY KEY (number, member)
);
INSERT INTO "jobs" VALUES(1,1,'done','{"id":[1,1],"state":"done","cause":"exited","attempts":[{"site":"here","queue":"default","place":["b3mjvfgbqr5so5",1],"placed_at":1798800142.2572415,"native_id":"18761","started_at":1798800142.5581005,"host":"vm","record":{"code":0,"walltime_s":0.01,"cpu_s":0.0},"ending":{"cause":"exited","reason":"it exited with code 0"},"ended_at":1798800142.5581005,"logs":{"stdout":"@ROOT@/work/broker-1.1.out","stderr":"@ROOT@/work/broker-1.1.err"}}],"ended_at":1798800142.6562376}','here','exited',1.79880014255810046193e+09);
INSERT INTO "jobs" VALUES(1,2,'done','{"id":[1,2],"state":"done","cause":"exited","attempts":[{"site":"here","queue":"default","place":["b3mjvfgbqr5so5",2],"placed_at":1798800142.2572415,"native_id":"18762","started_at":1798800142.5581005,"host":"vm","record":{"code":0,"walltime_s":0.0,"cpu_s":0.0},"ending":{"cause":"exited","reason":"it exited with code 0"},"ended_at":1798800142.5581005,"logs":{"stdout":"@ROOT@/work/broker-1.2.out","stderr":"@ROOT@/work/broker-1.2.err"}}],"ended_at":1798800142.6562376}','here','exited',1.79880014255810046193e+09);
INSERT INTO "jobs" VALUES(2,0,'failed','{"id":[2,null],"state":"failed","reason":"it exited with code 3","cause":"exited","attempts":[{"site":"here","queue":"default","place":["behea70yygl2y7",1],"placed_at":1798800142.747113,"native_id":"18827","started_at":1798800142.9644406,"host":"vm","record":{"code":3,"walltime_s":0.01,"cpu_s":0.0},"ending":{"cause":"exited","reason":"it exited with code 3"},"ended_at":1798800142.9644406,"logs":{"stdout":"@ROOT@/work/broker-2.out","stderr":"@ROOT@/work/broker-2.err"}}],"ended_at":1798800143.0446324}','here','exited',1.79880014296444058416e+09);
INSERT INTO "jobs" VALUES(4,0,'running','{"id":[4,null],"state":"running","attempts":[{"site":"here","queue":"default","place":["b5bld64qyzbufx",1],"placed_at":1798800143.4860764,"native_id":"18943","started_at":1798800143.7240129,"host":"vm"}]}','here',NULL,1.79880014372401285166e+09);
CREATE TABLE logins (
	owner TEXT NOT NULL, 
	site TEXT NOT NULL, 
	record TEXT NOT NULL, 
	PRIMARY KEY (owner, site)
);
CREATE TABLE notifications (
	number INTEGER NOT NULL, 
	seq BIGINT NOT NULL, 
	sender TEXT NOT NULL, 
	position INTEGER NOT NULL, 
	due DOUBLE, 
	record TEXT NOT NULL, 
	PRIMARY KEY (number, seq, sender, position)
);
CREATE TABLE parents (
	number INTEGER NOT NULL, 
	parent INTEGER NOT NULL, 
	PRIMARY KEY (number, parent)
);
INSERT INTO "parents" VALUES(5,4);
CREATE TABLE search_terms (
	number INTEGER NOT NULL, 
	kind TEXT NOT NULL, 
	is_whole BOOLEAN NOT NULL, 
	text TEXT NOT NULL, 
	PRIMARY KEY (number, kind, is_whole, text)
)
 WITHOUT ROWID

;
INSERT INTO "search_terms" VALUES(5,'name',1,'child');
INSERT INTO "search_terms" VALUES(2,'name',1,'failure');
INSERT INTO "search_terms" VALUES(6,'name',1,'held');
INSERT INTO "search_terms" VALUES(1,'name',1,'sweep');
INSERT INTO "search_terms" VALUES(4,'name',1,'uncollected');
INSERT INTO "search_terms" VALUES(3,'name',1,'unwanted');
INSERT INTO "search_terms" VALUES(1,'site',1,'here');
INSERT INTO "search_terms" VALUES(2,'site',1,'here');
INSERT INTO "search_terms" VALUES(3,'state',1,'cancelled');
INSERT INTO "search_terms" VALUES(2,'state',1,'failed');
CREATE TABLE sites (
	name TEXT NOT NULL, 
	record TEXT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "sites" VALUES('here','{"name":"here","drained":false,"abandoned":false,"spool":"@ROOT@/spool","scheduler":"direct","has_queue":false,"inventory":{"queues":[{"name":"default","machines":["vm"],"is_default":true,"closed":null,"max_walltime_s":null,"default_walltime_s":null,"max_nodes":null,"max_cpus":null,"max_memory_per_node":null,"slots":null,"pending_jobs":0,"pending_cpus":0,"hides_backlog":false,"preemptible":false,"whole_nodes":false,"schedules_memory":true,"boots_nodes":false}],"machines":[{"name":"vm","cpus":2,"free_cpus":2,"state":"up","memory_bytes":25273536512,"free_memory_bytes":null,"virtual_memory_bytes":25273536512,"gpus":{},"free_gpus":0,"features":[],"arch":"x86_64","os":"linux","os_version":"7.3.0-fc-v793","sockets":1,"cores_per_socket":2,"threads_per_core":1,"load":6.77}],"maintenance":[],"version":null,"user":"root","max_array_size":null,"warnings":[],"modules":{"read_at":1798800142.0438123,"listing":"eJxLyS/hys1PKc1J1U3PhDMz89LyoexirrzSnByu0uJUvfzyPACe5hFT"}},"surveyed_at":1798800142.2450502,"bytes_per_s":null}');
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
INSERT INTO "submissions" VALUES(1,'root','f6dc65b526e008fb8cd8fc98dbd5ed4d',1.79880014225724148748e+09,0,'{"counts":{"done":2},"ended_at":1798800142.6562376}');
INSERT INTO "submissions" VALUES(2,'root','b06769184da3d1e1a11ae8ee3f3a9f07',1.79880014274711298944e+09,0,'{"counts":{"failed":1},"ended_at":1798800143.0446324}');
INSERT INTO "submissions" VALUES(3,'root','1d5bdff367213fba933a660a20015188',1.79880014312553215024e+09,0,'{"counts":{"cancelled":1},"unplaced":{"cancelled":{"runs":[[0,0]]}},"endings":{"cancelled":{"cause":"cancelled","reason":"cancelled on request"}},"ended_at":1798800143.4249423}');
INSERT INTO "submissions" VALUES(4,'root','4d2b3b2b4f1065ef959c87fe4b30fe9b',1.79880014348607635498e+09,1,'{"counts":{"running":1}}');
INSERT INTO "submissions" VALUES(5,'root','323cd7736ca6c1da941aaa46b1fea003',1.79880014355982446663e+09,1,'{"counts":{"waiting":1},"unplaced":{"waiting":{"runs":[[0,0]]}},"awaiting":[{"runs":[[0,0]]}]}');
INSERT INTO "submissions" VALUES(6,'root','37fdb9d0cb5d643ddf19c25891b1274e',1.79880014370826148985e+09,1,'{"counts":{"held":1},"unplaced":{"held":{"runs":[[0,0]]}},"manifests":[["74a30ea025f7f8888b3808e1",{"runs":[[0,0]]}]]}');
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
INSERT INTO "transitions" VALUES(1,1,'{"time":1798800142.2572415,"job":[1,null],"state":"waiting","reason":"submitted","site":null,"indices":{"runs":[[1,2]]}}');
INSERT INTO "transitions" VALUES(2,1,'{"time":1798800142.2572415,"job":[1,1],"state":"staging-in","reason":"its files are on their way to here","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(3,1,'{"time":1798800142.2572415,"job":[1,2],"state":"staging-in","reason":"its files are on their way to here","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(4,1,'{"time":1798800142.4648638,"job":[1,1],"state":"queued","reason":"in here''s queue default","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(5,1,'{"time":1798800142.4648638,"job":[1,2],"state":"queued","reason":"in here''s queue default","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(6,1,'{"time":1798800142.5581005,"job":[1,1],"state":"running","reason":null,"site":"here","indices":null}');
INSERT INTO "transitions" VALUES(7,1,'{"time":1798800142.5581005,"job":[1,1],"state":"staging-out","reason":"its files are on their way from here","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(8,1,'{"time":1798800142.5581005,"job":[1,2],"state":"running","reason":null,"site":"here","indices":null}');
INSERT INTO "transitions" VALUES(9,1,'{"time":1798800142.5581005,"job":[1,2],"state":"staging-out","reason":"its files are on their way from here","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(10,1,'{"time":1798800142.6562376,"job":[1,1],"state":"done","reason":null,"site":"here","indices":null}');
INSERT INTO "transitions" VALUES(11,1,'{"time":1798800142.6562376,"job":[1,2],"state":"done","reason":null,"site":"here","indices":null}');
INSERT INTO "transitions" VALUES(12,2,'{"time":1798800142.747113,"job":[2,null],"state":"waiting","reason":"submitted","site":null,"indices":null}');
INSERT INTO "transitions" VALUES(13,2,'{"time":1798800142.747113,"job":[2,null],"state":"staging-in","reason":"its files are on their way to here","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(14,2,'{"time":1798800142.8631854,"job":[2,null],"state":"queued","reason":"in here''s queue default","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(15,2,'{"time":1798800142.9644406,"job":[2,null],"state":"running","reason":null,"site":"here","indices":null}');
INSERT INTO "transitions" VALUES(16,2,'{"time":1798800142.9644406,"job":[2,null],"state":"staging-out","reason":"its files are on their way from here","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(17,2,'{"time":1798800143.0446324,"job":[2,null],"state":"failed","reason":"it exited with code 3","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(18,3,'{"time":1798800143.1255322,"job":[3,null],"state":"held","reason":"held on request; `broker release` lets it go","site":null,"indices":null}');
INSERT INTO "transitions" VALUES(19,3,'{"time":1798800143.4249423,"job":[3,null],"state":"cancelled","reason":"cancelled on request","site":null,"indices":null}');
INSERT INTO "transitions" VALUES(20,4,'{"time":1798800143.4860764,"job":[4,null],"state":"waiting","reason":"submitted","site":null,"indices":null}');
INSERT INTO "transitions" VALUES(21,4,'{"time":1798800143.4860764,"job":[4,null],"state":"staging-in","reason":"its files are on their way to here","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(22,5,'{"time":1798800143.5598245,"job":[5,null],"state":"waiting","reason":"submitted","site":null,"indices":null}');
INSERT INTO "transitions" VALUES(23,4,'{"time":1798800143.6599672,"job":[4,null],"state":"queued","reason":"in here''s queue default","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(24,6,'{"time":1798800143.7082615,"job":[6,null],"state":"held","reason":"held on request; `broker release` lets it go","site":null,"indices":null}');
INSERT INTO "transitions" VALUES(25,4,'{"time":1798800143.7240129,"job":[4,null],"state":"running","reason":null,"site":"here","indices":null}');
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
INSERT INTO "usage" VALUES(499666,'root','','here',3,0.02,0.0,8.19045543670654296875e-01,0.0);
CREATE INDEX submissions_by_key ON submissions ("key");
CREATE INDEX submissions_by_live ON submissions (live, number);
CREATE INDEX transitions_by_number ON transitions (number);
CREATE INDEX drmaa_reaped_by_token ON drmaa_reaped (token);
CREATE INDEX parents_by_parent ON parents (parent);
CREATE INDEX submissions_by_owner ON submissions (owner, number);
CREATE INDEX notifications_by_due ON notifications (due);
CREATE INDEX search_terms_by_text ON search_terms (kind, is_whole, text);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('transitions',25);
COMMIT;
PRAGMA user_version = 0;
