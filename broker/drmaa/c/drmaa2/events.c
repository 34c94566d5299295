/* A thread polls the daemon for notifications, and passes them to the program's callback. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "calls.h"

enum { RESTART_GRACE_S = 3 };

struct listener {
    struct target target;
    drmaa2_callback callback;
    long long sequence;
};

/* The lock is held during a callback, so none runs after its replacement. A callback may register another. */
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static struct listener *_Atomic current;

static void deliver(struct listener *listener, drmaa2_notification *notification)
{
    pthread_mutex_lock(&lock);
    if (listener == current && is_open((*notification)->sessionName)) {
        drmaa2_notification handed_over = *notification;
        *notification = NULL;
        listener->callback(&handed_over);
    }
    pthread_mutex_unlock(&lock);
}

static void *listen_for_news(void *argument)
{
    struct listener *listener = argument;
    listener->target.once = true; /* A retry could restart a stopped daemon for a replaced listener. */
    while (listener == current) {
        news_s *news = FETCH(&listener->target, ONE(news), "news", "n", listener->sequence);
        if (!news) {
            sleep(RESTART_GRACE_S);
            continue;
        }
        listener->sequence = news->sequence;
        for (long at = 0; at < news->notifications->size; at++)
            deliver(listener, (drmaa2_notification *)&news->notifications->entries[at]);
        record_free(&news_record, (void **)&news);
    }
    free(listener);
    return NULL;
}

static struct listener *listener_from_now(drmaa2_callback callback)
{
    struct target target;
    news_s *now = FETCH(to_manager(&target, NULL), ONE(news), "news", "n", -1LL);
    struct listener *listener = now ? allocated(malloc(sizeof *listener)) : NULL;
    if (listener) *listener = (struct listener){target, callback, now->sequence};
    record_free(&news_record, (void **)&now);
    return listener;
}

static bool start_thread(struct listener *listener)
{
    pthread_t thread;
    sigset_t all, before;
    sigfillset(&all); /* Signals are blocked, so that the program's own threads get them. */
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = !pthread_create(&thread, NULL, listen_for_news, listener);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started) pthread_detach(thread);
    return started;
}

drmaa2_error drmaa2_register_event_notification(drmaa2_callback callback)
{
    succeed();
    struct listener *listener = callback ? listener_from_now(callback) : NULL;
    if (callback && !listener) return drmaa2_lasterror();
    pthread_mutex_lock(&lock);
    current = listener;
    if (listener && !start_thread(listener)) {
        current = NULL;
        free(listener);
        fail(DRMAA2_OUT_OF_RESOURCE, "no thread can be started for the callback; raise `ulimit -u`");
    }
    pthread_mutex_unlock(&lock);
    return drmaa2_lasterror();
}
