/* A call to the daemon is repeated until its reply is complete. docs/drmaa-wire.md has the protocol.
 *
 *     call it;
 *     call_begin(&it, &place, handle);
 *     buffer_put(&it.request, id);
 *     if (call_send(&it, "drmaa/job_ps") == 0)
 *         state = buffer_take(&it.reply);
 *     call_end(&it);
 */
#pragma once

#include "buffer.h"
#include "daemon.h"

/* call_send returns one of these when the daemon has given no error number of its own. */
enum { CALL_NO_MEMORY = -1, CALL_NO_DAEMON = -2, CALL_BROKEN = -3 };

typedef struct {
    daemon_place place;
    bool once; /* If this is set, call_send does not repeat the call. */
    buffer request, reply;
    char diagnosis[1024]; /* This is set when call_send does not return 0. */
} call;

/* This starts the request with a fresh token and the session's handle. */
void call_begin(call *it, const daemon_place *place, const char *handle);
/* This adds the working directory, the home directory and the environment. */
void call_put_context(call *it);
/* `route` is what follows /v1/. After a 0, the results can be taken from `reply`. */
int call_send(call *it, const char *route);
void call_end(call *it);
