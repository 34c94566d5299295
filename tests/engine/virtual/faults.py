"""The faults that can be injected. Each has its chance per opportunity, in a history that enables it."""

FAULTS = {
    # the daemon
    "crash before commit": 0.06,
    "crash after commit": 0.06,
    # the connection
    "outage": 0.06,
    "lost request": 0.12,
    "late request": 0.15,
    "request outlives its timeout": 0.15,
    "lost reply": 0.15,
    "late reply": 0.2,
    "repeated reply": 0.2,
    "cut-off upload": 0.2,
    "cut-off download": 0.25,
    # the file system
    "lost hint": 0.6,
    "lagging file system": 0.4,
    "outputs lag behind the record": 0.4,
    "listing misses the ticket": 0.6,
    "node misses the ticket": 0.2,
    "rename reported as failed": 0.3,
    "record read half-written": 0.4,
    "full disk at home": 0.25,
    "failed clean-up": 0.3,
    "spool removed": 0.02,
    # the scheduler
    "overloaded": 0.2,
    "submit times out": 0.35,
    "empty listing": 0.7,
    "running job is forgotten": 0.2,
    "no accounting": 0.5,
    "foreign job takes our old id": 0.6,
    "dropped while queued": 0.12,
    "cancelled while queued": 0.05,
    "can never start": 0.08,
    "limit is raised": 0.4,
    "cancel fails": 0.4,
    "stuck in an error state": 0.08,
    "slow start": 0.5,
    "requeued": 0.12,
    "preempted": 0.1,
    "node failure": 0.08,
    "cancelled from outside": 0.05,
    # the job
    "job fails": 0.3,
    "job ignores its cancel": 0.9,
}
