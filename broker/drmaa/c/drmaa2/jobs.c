/* These are the functions of jobs and arrays. Both have an id and a session name, so macros serve both. */
#include "calls.h"

#define SESSION_OF(it) (given(it, "job or array") ? TO(session_named, it->session_name) : NULL)
#define ID_OF(it) (it ? it->id : NULL)

#define CONTROL(type, name, call, action) \
    drmaa2_error drmaa2_##type##_##name(drmaa2_##type it) { \
        return ask(SESSION_OF(it), NULL, NULL, call, "ss", ID_OF(it), action); \
    }

#define COMMON(type) \
    drmaa2_string drmaa2_##type##_get_id(drmaa2_##type it) { \
        return given(it, "job or array") ? copied(it->id) : NULL; \
    } \
    drmaa2_string drmaa2_##type##_get_session_name(drmaa2_##type it) { \
        succeed(); \
        return given(it, "job or array") ? copied(it->session_name) : NULL; \
    } \
    drmaa2_jtemplate drmaa2_##type##_get_jtemplate(drmaa2_##type it) { \
        return FETCH(SESSION_OF(it), ONE(jtemplate), "template", "s", ID_OF(it)); \
    } \
    drmaa2_error drmaa2_##type##_reap(drmaa2_##type it) { \
        return ask(SESSION_OF(it), NULL, NULL, "reap", "s", ID_OF(it)); \
    } \
    CONTROL(type, suspend, "control", "suspend") \
    CONTROL(type, resume, "control", "resume") \
    CONTROL(type, hold, "control", "hold") \
    CONTROL(type, release, "control", "release") \
    CONTROL(type, terminate, "control", "cancel") \
    CONTROL(type, terminate_all, "control_array_of", "cancel")

COMMON(j)
COMMON(jarray)
CONTROL(j, terminate_forced, "control", "cancel")
CONTROL(j, terminate_forced_all, "control_array_of", "cancel")

drmaa2_jinfo drmaa2_j_get_info(drmaa2_j job)
{
    return FETCH(SESSION_OF(job), ONE(jinfo), "info", "s", ID_OF(job));
}

drmaa2_jstate drmaa2_j_get_state(drmaa2_j job, drmaa2_string *substate)
{
    drmaa2_jinfo info = drmaa2_j_get_info(job);
    drmaa2_jstate state = info ? info->jobState : DRMAA2_UNSET_JSTATE;
    if (substate) *substate = info ? copied(info->jobSubState) : NULL;
    drmaa2_jinfo_free(&info);
    return state;
}

static drmaa2_error wait_for(drmaa2_j job, const char *goal, long long timeout)
{
    return ask(SESSION_OF(job), NULL, NULL, "wait_all", "snsn", goal, 1LL, ID_OF(job), timeout);
}

drmaa2_error drmaa2_j_wait_started(drmaa2_j job, time_t timeout) { return wait_for(job, "started", timeout); }

drmaa2_error drmaa2_j_wait_terminated(drmaa2_j job, time_t timeout)
{
    return wait_for(job, "terminated", timeout);
}

drmaa2_j_list drmaa2_jarray_get_jobs(drmaa2_jarray array)
{
    drmaa2_jarray fresh = FETCH(SESSION_OF(array), ONE(jarray), "job_array", "s", ID_OF(array));
    drmaa2_j_list jobs = fresh ? fresh->job_list : NULL;
    if (fresh) fresh->job_list = NULL;
    drmaa2_jarray_free(&fresh);
    return jobs;
}
