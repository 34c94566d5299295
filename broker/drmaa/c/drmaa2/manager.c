/* The session manager tracks which sessions this process has open. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "calls.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static drmaa2_jsession open_jsessions;
static long open_msessions;
static daemon_place place; /* This stays fixed while a session is open, even if the environment changes. */

struct target *to_manager(struct target *target, const char *session)
{
    pthread_mutex_lock(&lock);
    if (!open_jsessions && !open_msessions) daemon_locate(&place);
    *target = (struct target){.place = place, .session = session};
    pthread_mutex_unlock(&lock);
    return target;
}

/* Tell whether a session of this name is open, or without a name, whether this handle is. */
static bool find_open(drmaa2_jsession js, const char *name)
{
    pthread_mutex_lock(&lock);
    drmaa2_jsession each = open_jsessions;
    while (each && (name ? strcmp(each->name, name) != 0 : each != js)) each = each->next_open;
    pthread_mutex_unlock(&lock);
    return each;
}

bool is_open(const char *name)
{
    if (name) return find_open(NULL, name);
    pthread_mutex_lock(&lock);
    bool any = open_msessions;
    pthread_mutex_unlock(&lock);
    return any;
}

static struct target *refuse_closed(const char *name)
{
    fail(DRMAA2_INVALID_SESSION, "the %s%s has been closed; open it again",
         name ? "session " : "monitoring session", name ? name : "");
    return NULL;
}

struct target *to_session_named(struct target *target, const char *name)
{
    return is_open(name) ? to_manager(target, name) : refuse_closed(name);
}

struct target *to_jsession(struct target *target, drmaa2_jsession js)
{
    if (!given(js, "job session")) return NULL;
    return find_open(js, NULL) ? to_manager(target, js->name) : refuse_closed(js->name);
}

struct target *to_msession(struct target *target, drmaa2_msession ms)
{
    if (!given(ms, "monitoring session")) return NULL;
    return ms->closed ? refuse_closed(NULL) : to_manager(target, NULL);
}

drmaa2_string drmaa2_get_drms_name(void) { return copied("broker"); }

drmaa2_string drmaa2_get_drmaa_name(void) { return copied("broker"); }

drmaa2_version drmaa2_get_drms_version(void)
{
    return FETCH(TO(manager, NULL), ONE(version), "drms_version", "");
}

drmaa2_version drmaa2_get_drmaa_version(void)
{
    drmaa2_version version = record_create(&version_record);
    if (version && !((version->major = copied("2")) && (version->minor = copied("0"))))
        drmaa2_version_free(&version);
    return version;
}

drmaa2_bool drmaa2_supports(drmaa2_capability capability)
{
    int supported = false;
    ask(TO(manager, NULL), PLAIN(FLAG), &supported, "supports", "n", (long long)capability);
    return supported;
}

static drmaa2_jsession opened(drmaa2_jsession js)
{
    if (!js) return NULL;
    pthread_mutex_lock(&lock);
    js->next_open = open_jsessions;
    open_jsessions = js;
    pthread_mutex_unlock(&lock);
    return js;
}

static bool close_if_open(drmaa2_jsession js)
{
    pthread_mutex_lock(&lock);
    drmaa2_jsession *link = &open_jsessions;
    while (*link && *link != js) link = &(*link)->next_open;
    bool was_open = *link;
    if (was_open) *link = js->next_open;
    pthread_mutex_unlock(&lock);
    return was_open;
}

drmaa2_jsession drmaa2_create_jsession(const char *name, const char *contact)
{
    return opened(FETCH(TO(manager, name), ONE(jsession), "create_session", "s", contact ? contact : ""));
}

drmaa2_jsession drmaa2_open_jsession(const char *name)
{
    if (!given(name, "session's name")) return NULL;
    return opened(FETCH(TO(manager, name), ONE(jsession), "open_session", ""));
}

drmaa2_error drmaa2_close_jsession(drmaa2_jsession js)
{
    succeed();
    if (given(js, "job session") && !close_if_open(js)) refuse_closed(js->name);
    return drmaa2_lasterror();
}

void drmaa2_jsession_free(drmaa2_jsession *js)
{
    if (js) close_if_open(*js);
    record_free(&jsession_record, (void **)js);
}

drmaa2_error drmaa2_destroy_jsession(const char *name)
{
    return ask(given(name, "session's name") ? TO(manager, name) : NULL, NULL, NULL, "destroy_session", "");
}

drmaa2_string_list drmaa2_get_jsession_names(void)
{
    return FETCH(TO(manager, NULL), PLAIN(TEXTS), "session_names", "");
}

static void count_msessions(int change)
{
    pthread_mutex_lock(&lock);
    open_msessions += change;
    pthread_mutex_unlock(&lock);
}

drmaa2_msession drmaa2_open_msession(const char *name)
{
    /* This reports an absent daemon now. */
    if (ask(TO(manager, NULL), NULL, NULL, "drms_version", "")) return NULL;
    drmaa2_msession ms = allocated(calloc(1, sizeof *ms));
    if (!ms) return NULL;
    ms->name = copied(name);
    count_msessions(1);
    return ms;
}

drmaa2_error drmaa2_close_msession(drmaa2_msession ms)
{
    if (!given(ms, "monitoring session")) return drmaa2_lasterror();
    if (atomic_exchange(&ms->closed, true)) return refuse_closed(NULL), drmaa2_lasterror();
    count_msessions(-1);
    return DRMAA2_SUCCESS;
}

void drmaa2_msession_free(drmaa2_msession *ms)
{
    if (!ms || !*ms) return;
    if (!(*ms)->closed) count_msessions(-1);
    free((*ms)->name);
    free(*ms);
    *ms = NULL;
}
