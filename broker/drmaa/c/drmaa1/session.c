/* These functions open and close the process's one session, and make calls within it. */
#include <pthread.h>

#include "internal.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    daemon_place place;
    char handle[DRMAA_CONTACT_BUFFER]; /* The handle is empty while no session is open. */
    char contact[DRMAA_CONTACT_BUFFER];
    int calls_under_way;
} session;

static int send_call(call *it, const char *route, size_t results, char *diagnosis, size_t diagnosis_size)
{
    int number = call_send(it, route);
    if (number == CALL_NO_MEMORY)
        return refuse(DRMAA_ERRNO_NO_MEMORY, it->diagnosis, DIAGNOSIS);
    if (number)
        return refuse(number < 0 ? DRMAA_ERRNO_DRM_COMMUNICATION_FAILURE : number, it->diagnosis, DIAGNOSIS);
    if (buffer_fields_left(&it->reply) < results)
        return refuse(DRMAA_ERRNO_INTERNAL_ERROR, "the daemon's reply is too short; build this library anew",
                      DIAGNOSIS);
    return DRMAA_ERRNO_SUCCESS;
}

buffer *begin_in_session(session_call *it)
{
    pthread_mutex_lock(&lock);
    call_begin(&it->wire, &session.place, session.handle);
    it->in_session = session.handle[0];
    session.calls_under_way++;
    pthread_mutex_unlock(&lock);
    return &it->wire.request;
}

int send_in_session(session_call *it, const char *route, size_t results, char *diagnosis, size_t diagnosis_size)
{
    if (!it->in_session)
        return refuse(DRMAA_ERRNO_NO_ACTIVE_SESSION, NULL, DIAGNOSIS);
    return send_call(&it->wire, route, results, DIAGNOSIS);
}

int end_in_session(session_call *it, int number)
{
    call_end(&it->wire);
    pthread_mutex_lock(&lock);
    session.calls_under_way--;
    pthread_mutex_unlock(&lock);
    return number;
}

int check_session(char *diagnosis, size_t diagnosis_size)
{
    pthread_mutex_lock(&lock);
    bool is_open = session.handle[0];
    pthread_mutex_unlock(&lock);
    return is_open ? DRMAA_ERRNO_SUCCESS : refuse(DRMAA_ERRNO_NO_ACTIVE_SESSION, NULL, DIAGNOSIS);
}

static int open_session(const char *contact, char *diagnosis, size_t diagnosis_size)
{
    call it;
    daemon_locate(&session.place);
    call_begin(&it, &session.place, "");
    buffer_put(&it.request, contact ? contact : "");
    int number = send_call(&it, "drmaa/init", 2, DIAGNOSIS);
    if (!number) {
        copy_text(session.handle, sizeof session.handle, buffer_take(&it.reply));
        copy_text(session.contact, sizeof session.contact, buffer_take(&it.reply));
    }
    call_end(&it);
    return number == DRMAA_ERRNO_DRM_COMMUNICATION_FAILURE ? DRMAA_ERRNO_DRMS_INIT_FAILED : number;
}

int drmaa_init(const char *contact, char *diagnosis, size_t diagnosis_size)
{
    pthread_mutex_lock(&lock);
    int number = session.handle[0] ? refuse(DRMAA_ERRNO_ALREADY_ACTIVE_SESSION, NULL, DIAGNOSIS)
                                   : open_session(contact, DIAGNOSIS);
    pthread_mutex_unlock(&lock);
    return number;
}

int drmaa_exit(char *diagnosis, size_t diagnosis_size)
{
    call it;
    pthread_mutex_lock(&lock);
    bool was_open = session.handle[0], others_wait = session.calls_under_way;
    call_begin(&it, &session.place, session.handle);
    session.handle[0] = '\0';
    pthread_mutex_unlock(&lock);

    /* The daemon is told only so that it ends blocked waits. Otherwise a stopped daemon stays stopped. */
    if (was_open && others_wait)
        call_send(&it, "drmaa/exit");
    call_end(&it);
    return was_open ? DRMAA_ERRNO_SUCCESS : refuse(DRMAA_ERRNO_NO_ACTIVE_SESSION, NULL, DIAGNOSIS);
}

int drmaa_version(unsigned int *major, unsigned int *minor, char *diagnosis, size_t diagnosis_size)
{
    REQUIRE(major);
    REQUIRE(minor);
    *major = 1;
    *minor = 0;
    return DRMAA_ERRNO_SUCCESS;
}

enum about { DEFAULT_CONTACT, DRM_SYSTEM, IMPLEMENTATION, ABOUT_FIELDS };

static int tell(enum about wanted, char *text, size_t size, char *diagnosis, size_t diagnosis_size)
{
    daemon_place place;
    call it;

    REQUIRE(text);
    pthread_mutex_lock(&lock);
    bool is_open = session.handle[0];
    place = session.place;
    if (is_open && wanted == DEFAULT_CONTACT)
        copy_text(text, size, session.contact);
    pthread_mutex_unlock(&lock);
    if (is_open && wanted == DEFAULT_CONTACT)
        return DRMAA_ERRNO_SUCCESS;

    if (!is_open)
        daemon_locate(&place);
    call_begin(&it, &place, "");
    int number = send_call(&it, "drmaa/about", ABOUT_FIELDS, DIAGNOSIS);
    for (enum about field = DEFAULT_CONTACT; !number && field <= wanted; field++)
        copy_text(text, size, buffer_take(&it.reply));
    call_end(&it);
    return number;
}

int drmaa_get_contact(char *text, size_t size, char *diagnosis, size_t diagnosis_size)
{
    return tell(DEFAULT_CONTACT, text, size, DIAGNOSIS);
}

int drmaa_get_DRM_system(char *text, size_t size, char *diagnosis, size_t diagnosis_size)
{
    return tell(DRM_SYSTEM, text, size, DIAGNOSIS);
}

int drmaa_get_DRMAA_implementation(char *text, size_t size, char *diagnosis, size_t diagnosis_size)
{
    return tell(IMPLEMENTATION, text, size, DIAGNOSIS);
}
