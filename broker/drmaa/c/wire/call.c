#include "call.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum { RETRY_MS = 50, RESTART_GRACE_MS = 3000, SHORT_TRY_MS = 1000, MOST_SHORT_TRIES = 5 };

__attribute__((format(printf, 3, 4))) static int fail(call *it, int number, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(it->diagnosis, sizeof it->diagnosis, format, arguments);
    va_end(arguments);
    return number;
}

static long long now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

void call_begin(call *it, const daemon_place *place, const char *handle)
{
    unsigned long long random[2] = {0};
    char token[33];

    *it = (call){.place = *place};
    /* Without a token of its own, a call could be taken for another's repeat. */
    it->request.failed = getentropy(random, sizeof random) != 0;
    snprintf(token, sizeof token, "%016llx%016llx", random[0], random[1]);
    buffer_put(&it->request, token);
    buffer_put(&it->request, handle);
}

void call_put_context(call *it)
{
    char path[PATH_MAX];
    buffer_put(&it->request, getcwd(path, sizeof path) ? path : "");
    find_home(path);
    buffer_put(&it->request, path);
    buffer_put_list(&it->request, (const char *const *)environ);
}

void call_end(call *it)
{
    buffer_free(&it->request);
    buffer_free(&it->reply);
}

static bool is_absent(void)
{
    return errno == ENOENT || errno == ECONNREFUSED;
}

/* Return a connected socket, or CALL_NO_DAEMON. A restarting daemon is given time to come back. */
static int reach(call *it, int patience_ms)
{
    long long deadline = now_ms() + patience_ms;
    buffer complaint = {0};
    int peer;

    while ((peer = daemon_connect(&it->place)) < 0 && is_absent() && now_ms() < deadline)
        usleep(RETRY_MS * 1000);
    if (peer < 0 && is_absent()) {
        daemon_start(&it->place, &complaint);
        peer = daemon_connect(&it->place);
    }
    while (complaint.size && complaint.data[complaint.size - 1] == '\n')
        complaint.data[--complaint.size] = '\0';
    if (peer < 0 && complaint.size)
        peer = fail(it, CALL_NO_DAEMON, "%s", complaint.data);
    else if (peer < 0)
        peer = fail(it, CALL_NO_DAEMON, "no daemon can be reached in %s (%m); check BROKER_HOME", it->place.directory);
    buffer_free(&complaint);
    return peer;
}

static void send_all(int peer, struct iovec head, struct iovec body)
{
    struct iovec parts[] = {head, body};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};

    while (parts[0].iov_len + parts[1].iov_len) {
        ssize_t sent = sendmsg(peer, &message, MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR)
            return; /* The daemon may have refused early, so its reply is still worth reading. */
        for (struct iovec *part = parts; sent > 0; part++) {
            size_t taken = (size_t)sent < part->iov_len ? (size_t)sent : part->iov_len;
            *part = (struct iovec){(char *)part->iov_base + taken, part->iov_len - taken};
            sent -= taken;
        }
    }
}

/* Tell whether the reply is complete. If it is, `read` is at the start of its body. */
static bool is_whole(buffer *reply)
{
    static const char header[] = "\r\nContent-Length:";
    const char *end = strstr(reply->data, "\r\n\r\n");
    const char *length = end ? strcasestr(reply->data, header) : NULL;

    if (!length || length > end)
        return false;
    reply->read = end + 4 - reply->data;
    return reply->size - reply->read >= strtoull(length + strlen(header), NULL, 10);
}

static bool exchange(call *it, int peer, const char *route, long long again_ms)
{
    char head[256], query[32] = "", chunk[8192];

    if (again_ms >= 0)
        snprintf(query, sizeof query, "?again=%lld", again_ms);
    snprintf(head, sizeof head, "POST /v1/%s%s HTTP/1.0\r\nContent-Length: %zu\r\n\r\n", route, query,
             it->request.size);
    send_all(peer, (struct iovec){head, strlen(head)}, (struct iovec){it->request.data, it->request.size});

    buffer_free(&it->reply);
    for (;;) {
        ssize_t got = recv(peer, chunk, sizeof chunk, 0);
        if (got < 0 && errno == EINTR)
            continue;
        if (got <= 0)
            return false;
        buffer_append(&it->reply, chunk, got);
        if (it->reply.failed || is_whole(&it->reply))
            return true;
    }
}

static int read_error_number(call *it)
{
    int status = 0, number = -1;

    if (it->reply.failed)
        return fail(it, CALL_NO_MEMORY, "there is no memory for the daemon's reply");
    sscanf(it->reply.data, "HTTP/%*s %3d", &status);
    const char *first = buffer_take(&it->reply);
    if (status != 200 || !first || sscanf(first, "%9d", &number) != 1 || number < 0)
        return fail(it, CALL_BROKEN, "the daemon refused the call: %s", first ? first : "it gave no reason");
    if (number) {
        const char *diagnosis = buffer_take(&it->reply);
        return fail(it, number, "%s", diagnosis ? diagnosis : "");
    }
    return 0;
}

int call_send(call *it, const char *route)
{
    long long first_try = -1;

    if (it->request.failed)
        return fail(it, CALL_NO_MEMORY, "there is no memory for the call");
    for (int short_tries = 0; short_tries < MOST_SHORT_TRIES;) {
        int peer = reach(it, first_try < 0 ? 0 : RESTART_GRACE_MS);
        if (peer < 0)
            return peer;
        long long began = now_ms();
        bool answered = exchange(it, peer, route, first_try < 0 ? -1 : began - first_try);
        close(peer);
        if (answered)
            return read_error_number(it);
        if (it->once)
            break;
        first_try = first_try < 0 ? began : first_try;
        short_tries = now_ms() - began < SHORT_TRY_MS ? short_tries + 1 : 0;
        usleep(RETRY_MS * 1000);
    }
    return fail(it, CALL_BROKEN, "the daemon keeps hanging up; see %s/broker.log", it->place.directory);
}
