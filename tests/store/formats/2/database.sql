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
INSERT INTO "alembic_version" VALUES('0015');
CREATE TABLE allocations (
	token TEXT NOT NULL, 
	record TEXT NOT NULL, 
	PRIMARY KEY (token)
);
INSERT INTO "allocations" VALUES('bhakl28z0ttor8','{"token":"bhakl28z0ttor8","site":"here","queue":"default","shape":{"owner":"root","resources":{},"needs":{},"shared_directory":null,"freight":[],"environment":null,"data_sets":[]},"layout":{},"tasks":1,"created_at":1798802201.5820472,"avoid_hosts":[],"role":"native","pilots":{},"workers":0,"last_start_s":0,"stage":"answered","answered_at":1798802201.611468,"doubts":0,"unwanted":[],"kept":{},"swept_at":null}');
CREATE TABLE cursors (
	name TEXT NOT NULL, 
	seq BIGINT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "cursors" VALUES('notifications',0);
CREATE TABLE data_sets (
	id TEXT NOT NULL, 
	record TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "data_sets" VALUES('d48bfba41f1ccb61','{"id":"d48bfba41f1ccb61","owner":"root","name":"ref","origin":"site://here@ROOT@/reference","created_at":1798802201.716113,"size":14,"files":1,"copies":{"here":{"path":"@ROOT@/reference","state":"whole","fingerprint":"816143162 49","is_adopted":true}},"key":"9c7da031fa5f0bfc3da207b22f015b32"}');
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
INSERT INTO "installation" VALUES('144579267c75',7);
CREATE TABLE jobs (
	number INTEGER NOT NULL, 
	member INTEGER NOT NULL, 
	state TEXT NOT NULL, 
	record TEXT NOT NULL, site TEXT, cause TEXT, started_at DOUBLE, 
	PRIMARY KEY (number, member)
);
INSERT INTO "jobs" VALUES(1,1,'done','{"id":[1,1],"state":"done","cause":"exited","attempts":[{"site":"here","queue":"default","place":["bobuvg1jd2xkj5",1],"placed_at":1798802201.3395302,"native_id":"7244","started_at":1798802201.408411,"host":"vm","record":{"code":0,"walltime_s":0.0,"cpu_s":0.0},"ending":{"cause":"exited","reason":"it exited with code 0"},"ended_at":1798802201.408411,"charge":[1798802201.419517,0.0,0.0,0.0],"logs":{"stdout":"@ROOT@/work/broker-1.1.out","stderr":"@ROOT@/work/broker-1.1.err"}}],"ended_at":1798802201.419517}','here','exited',1.79880220140841102604e+09);
INSERT INTO "jobs" VALUES(1,2,'done','{"id":[1,2],"state":"done","cause":"exited","attempts":[{"site":"here","queue":"default","place":["bobuvg1jd2xkj5",2],"placed_at":1798802201.3395302,"native_id":"7245","started_at":1798802201.408411,"host":"vm","record":{"code":0,"walltime_s":0.0,"cpu_s":0.0},"ending":{"cause":"exited","reason":"it exited with code 0"},"ended_at":1798802201.408411,"charge":[1798802201.419517,0.0,0.0,0.0],"logs":{"stdout":"@ROOT@/work/broker-1.2.out","stderr":"@ROOT@/work/broker-1.2.err"}}],"ended_at":1798802201.419517}','here','exited',1.79880220140841102604e+09);
INSERT INTO "jobs" VALUES(2,0,'failed','{"id":[2,null],"state":"failed","reason":"it exited with code 3","cause":"exited","attempts":[{"site":"here","queue":"default","place":["bj0utl4ke4a2e7",1],"placed_at":1798802201.4377189,"native_id":"7286","started_at":1798802201.4984784,"host":"vm","record":{"code":3,"walltime_s":0.01,"cpu_s":0.0},"ending":{"cause":"exited","reason":"it exited with code 3"},"ended_at":1798802201.4984784,"charge":[1798802201.5078304,0.01,0.0,0.0],"logs":{"stdout":"@ROOT@/work/broker-2.out","stderr":"@ROOT@/work/broker-2.err"}}],"ended_at":1798802201.5078304}','here','exited',1.79880220149847841262e+09);
INSERT INTO "jobs" VALUES(4,0,'running','{"id":[4,null],"state":"running","attempts":[{"site":"here","queue":"default","place":["bhakl28z0ttor8",1],"placed_at":1798802201.5820472,"native_id":"7321","started_at":1798802201.6429074,"host":"vm"}]}','here',NULL,1.7988022016429073811e+09);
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
INSERT INTO "sites" VALUES('here','{"name":"here","drained":false,"drain_note":null,"abandoned":false,"spool":"@ROOT@/spool","scheduler":"direct","has_queue":false,"inventory":{"queues":[{"name":"default","machines":["vm"],"is_default":true,"closed":null,"max_walltime_s":null,"default_walltime_s":null,"max_nodes":null,"max_cpus":null,"max_memory_per_node":null,"slots":null,"pending_jobs":0,"pending_cpus":0,"hides_backlog":false,"preemptible":false,"whole_nodes":false,"schedules_memory":true,"boots_nodes":false}],"machines":[{"name":"vm","cpus":2,"free_cpus":2,"state":"up","memory_bytes":25273536512,"free_memory_bytes":null,"virtual_memory_bytes":25273536512,"gpus":{},"free_gpus":0,"features":[],"arch":"x86_64","os":"linux","os_version":"7.3.0-fc-v793","sockets":1,"cores_per_socket":2,"threads_per_core":1,"load":4.7}],"maintenance":[],"version":null,"user":"root","max_array_size":null,"warnings":[],"modules":{"read_at":1798802201.304865,"listing":"eJxLyS/hys1PKc1J1U3PhDMz89LyoexirrzSnByu0uJUvfzyPACe5hFT"}},"surveyed_at":1798802201.3370905,"bytes_per_s":null}');
CREATE TABLE specs (
	number INTEGER NOT NULL, 
	spec TEXT NOT NULL, 
	PRIMARY KEY (number)
);
INSERT INTO "specs" VALUES(1,'{"command":["true"],"directory":"@ROOT@/work","name":"sweep","array":{"indices":{"runs":[[1,2]]}},"umask":18}');
INSERT INTO "specs" VALUES(2,'{"command":["sh","-c","exit 3","sh"],"directory":"@ROOT@/work","name":"failure","umask":18}');
INSERT INTO "specs" VALUES(3,'{"command":["true"],"directory":"@ROOT@/work","name":"unwanted","hold":true,"umask":18}');
INSERT INTO "specs" VALUES(4,'{"command":["sh","-c","until [ -e \"$1\" ]; do sleep 0.05; done; echo kept >result; echo said","sh","@ROOT@/gate"],"directory":"@ROOT@/work","name":"uncollected","umask":18}');
INSERT INTO "specs" VALUES(5,'{"command":["true"],"directory":"@ROOT@/work","name":"child","after":[{"job":"4"}],"umask":18}');
INSERT INTO "specs" VALUES(6,'{"command":["cat","input"],"directory":"@ROOT@/work","name":"held","inputs":[{"source":"input"}],"hold":true,"umask":18}');
CREATE TABLE submissions (
	number INTEGER NOT NULL, 
	owner TEXT NOT NULL, 
	"key" TEXT, 
	submitted_at DOUBLE NOT NULL, 
	live BOOLEAN NOT NULL, 
	progress TEXT NOT NULL, 
	PRIMARY KEY (number)
);
INSERT INTO "submissions" VALUES(1,'root','9b72d2ae3aab0281b7f277c62558370d',1.79880220133953022958e+09,0,'{"counts":{"done":2},"ended_at":1798802201.419517}');
INSERT INTO "submissions" VALUES(2,'root','a16fd9526e93d4c47f0ed55dbdc98844',1.79880220143771886822e+09,0,'{"counts":{"failed":1},"ended_at":1798802201.5078304}');
INSERT INTO "submissions" VALUES(3,'root','12c27c45840f6f4ff57dd779c74eec1f',1.79880220152060770985e+09,0,'{"counts":{"cancelled":1},"unplaced":{"cancelled":{"runs":[[0,0]]}},"endings":{"cancelled":{"cause":"cancelled","reason":"cancelled on request"}},"ended_at":1798802201.5701053}');
INSERT INTO "submissions" VALUES(4,'root','7a3505c79cb3b6a771cb969aa204127a',1.79880220158204722404e+09,1,'{"counts":{"running":1}}');
INSERT INTO "submissions" VALUES(5,'root','7c4d3471e0a4a842ace3d5ed3c5740fa',1.7988022015917253494e+09,1,'{"counts":{"waiting":1},"unplaced":{"waiting":{"runs":[[0,0]]}},"awaiting":[{"runs":[[0,0]]}]}');
INSERT INTO "submissions" VALUES(6,'root','ebd8460241963bfe7b9f866607fc9517',1.79880220160584878923e+09,1,'{"counts":{"held":1},"unplaced":{"held":{"runs":[[0,0]]}},"manifests":[["5fa76a858218734861663773",{"runs":[[0,0]]}]]}');
CREATE TABLE suspensions (
	owner TEXT NOT NULL, 
	record TEXT NOT NULL, 
	PRIMARY KEY (owner)
);
CREATE TABLE tenure (
	holder TEXT NOT NULL, 
	commits BIGINT NOT NULL, 
	behind BOOLEAN NOT NULL, 
	PRIMARY KEY (holder)
);
INSERT INTO "tenure" VALUES('',0,0);
CREATE TABLE timings (
	"key" TEXT NOT NULL, 
	record TEXT NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "timings" VALUES('wait 1 here default','{"key":"wait 1 here default","serial":2,"seconds":[0.030074596405029297]}');
CREATE TABLE transitions (
	seq INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	number INTEGER NOT NULL, 
	record TEXT NOT NULL
);
INSERT INTO "transitions" VALUES(1,1,'{"time":1798802201.3395302,"job":[1,null],"state":"waiting","reason":"submitted","site":null,"indices":{"runs":[[1,2]]}}');
INSERT INTO "transitions" VALUES(2,1,'{"time":1798802201.3395302,"job":[1,1],"state":"staging-in","reason":"its files are on their way to here","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(3,1,'{"time":1798802201.3395302,"job":[1,2],"state":"staging-in","reason":"its files are on their way to here","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(4,1,'{"time":1798802201.3783364,"job":[1,1],"state":"queued","reason":"in here''s queue default","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(5,1,'{"time":1798802201.3783364,"job":[1,2],"state":"queued","reason":"in here''s queue default","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(6,1,'{"time":1798802201.408411,"job":[1,1],"state":"running","reason":null,"site":"here","indices":null}');
INSERT INTO "transitions" VALUES(7,1,'{"time":1798802201.408411,"job":[1,1],"state":"staging-out","reason":"its files are on their way from here","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(8,1,'{"time":1798802201.408411,"job":[1,2],"state":"running","reason":null,"site":"here","indices":null}');
INSERT INTO "transitions" VALUES(9,1,'{"time":1798802201.408411,"job":[1,2],"state":"staging-out","reason":"its files are on their way from here","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(10,1,'{"time":1798802201.419517,"job":[1,1],"state":"done","reason":null,"site":"here","indices":null}');
INSERT INTO "transitions" VALUES(11,1,'{"time":1798802201.419517,"job":[1,2],"state":"done","reason":null,"site":"here","indices":null}');
INSERT INTO "transitions" VALUES(12,2,'{"time":1798802201.4377189,"job":[2,null],"state":"waiting","reason":"submitted","site":null,"indices":null}');
INSERT INTO "transitions" VALUES(13,2,'{"time":1798802201.4377189,"job":[2,null],"state":"staging-in","reason":"its files are on their way to here","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(14,2,'{"time":1798802201.4642286,"job":[2,null],"state":"queued","reason":"in here''s queue default","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(15,2,'{"time":1798802201.4984784,"job":[2,null],"state":"running","reason":null,"site":"here","indices":null}');
INSERT INTO "transitions" VALUES(16,2,'{"time":1798802201.4984784,"job":[2,null],"state":"staging-out","reason":"its files are on their way from here","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(17,2,'{"time":1798802201.5078304,"job":[2,null],"state":"failed","reason":"it exited with code 3","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(18,3,'{"time":1798802201.5206077,"job":[3,null],"state":"held","reason":"held on request; `broker release` lets it go","site":null,"indices":null}');
INSERT INTO "transitions" VALUES(19,3,'{"time":1798802201.5701053,"job":[3,null],"state":"cancelled","reason":"cancelled on request","site":null,"indices":null}');
INSERT INTO "transitions" VALUES(20,4,'{"time":1798802201.5820472,"job":[4,null],"state":"waiting","reason":"submitted","site":null,"indices":null}');
INSERT INTO "transitions" VALUES(21,4,'{"time":1798802201.5820472,"job":[4,null],"state":"staging-in","reason":"its files are on their way to here","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(22,5,'{"time":1798802201.5917253,"job":[5,null],"state":"waiting","reason":"submitted","site":null,"indices":null}');
INSERT INTO "transitions" VALUES(23,6,'{"time":1798802201.6058488,"job":[6,null],"state":"held","reason":"held on request; `broker release` lets it go","site":null,"indices":null}');
INSERT INTO "transitions" VALUES(24,4,'{"time":1798802201.611468,"job":[4,null],"state":"queued","reason":"in here''s queue default","site":"here","indices":null}');
INSERT INTO "transitions" VALUES(25,4,'{"time":1798802201.6429074,"job":[4,null],"state":"running","reason":null,"site":"here","indices":null}');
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
INSERT INTO "usage" VALUES(499667,'root','','here',3,0.01,0.0,1.98521137237548828125e-01,0.0);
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
