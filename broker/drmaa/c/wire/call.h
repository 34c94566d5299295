/* One call to the daemon, repeated until it has a whole reply. docs/drmaa-wire.md has the protocol.
 *
 *     call it;
 *     call_begin(&it, &place, handle);
 *     buffer_put(&it.request, id);
 *     if (call_send(&it, "drmaa/job_ps") == 0)
 *         state = buffer_take(&it.reply);
 *     call_end(&it);
 */
#ifndef BROKER_CALL_H
#define BROKER_CALL_H

#include "buffer.h"
#include "daemon.h"

/* What call_send returns when the daemon has given no error number of its own. */
enum { CALL_NO_MEMORY = -1, CALL_NO_DAEMON = -2, CALL_BROKEN = -3 };

typedef struct {
    daemon_place place;
    bool once; /* the caller repeats it, if it still wants to */
    buffer request, reply;
    char diagnosis[1024]; /* set when call_send returns other than 0 */
} call;

/* Puts the token and the session's handle. */
void call_begin(call *it, const daemon_place *place, const char *handle);
/* Puts the working directory, the home directory and the environment. */
void call_put_context(call *it);
/* `route` is what follows /v1/. After a 0, the results can be taken from `reply`. */
int call_send(call *it, const char *route);
void call_end(call *it);

#endif
