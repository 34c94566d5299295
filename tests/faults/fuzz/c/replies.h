/* Stands in for the daemon: each connection is one end of a socket pair that holds the reply already.
 * Link with --wrap=daemon_connect and --wrap=usleep. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "wire/daemon.h"

const char broker_python[] = "/nonexistent";

static buffer reply;

static void reply_with(const void *bytes, size_t size, bool with_head)
{
    char head[80];
    buffer_free(&reply);
    snprintf(head, sizeof head, "HTTP/1.0 200 OK\r\nContent-Length: %zu\r\n\r\n", size);
    buffer_append_text(&reply, with_head ? head : "");
    buffer_append(&reply, bytes, size);
}

#define REPLY_WITH(fields) reply_with(fields, sizeof fields, true)

int __wrap_daemon_connect(const daemon_place *place)
{
    static int ends[2] = {-1, -1};
    close(ends[1]);
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) || write(ends[1], reply.data, reply.size) < 0)
        abort();
    shutdown(ends[1], SHUT_WR);
    return ends[0];
}

int __wrap_usleep(useconds_t time)
{
    return 0;
}
