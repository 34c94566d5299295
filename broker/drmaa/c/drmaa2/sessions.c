/* These are the functions of job sessions and monitoring sessions. */
#include "calls.h"

drmaa2_string drmaa2_jsession_get_contact(drmaa2_jsession js)
{
    return TO(jsession, js) ? copied(js->contact) : NULL;
}

drmaa2_string drmaa2_jsession_get_session_name(drmaa2_jsession js)
{
    return TO(jsession, js) ? copied(js->name) : NULL;
}

drmaa2_string_list drmaa2_jsession_get_job_categories(drmaa2_jsession js)
{
    return FETCH(TO(jsession, js), PLAIN(TEXTS), "categories", "");
}

drmaa2_j_list drmaa2_jsession_get_jobs(drmaa2_jsession js, drmaa2_jinfo filter)
{
    return FETCH(TO(jsession, js), MANY(j), "session_jobs", "F", filter);
}

drmaa2_jarray drmaa2_jsession_get_job_array(drmaa2_jsession js, const char *id)
{
    return FETCH(TO(jsession, js), ONE(jarray), "job_array", "s", id);
}

drmaa2_j drmaa2_jsession_run_job(drmaa2_jsession js, drmaa2_jtemplate jt)
{
    return FETCH(TO(jsession, js), ONE(j), "run_job", "cT", jt);
}

drmaa2_jarray drmaa2_jsession_run_bulk_jobs(drmaa2_jsession js, drmaa2_jtemplate jt, long long begin,
                                            long long end, long long step, long long max_parallel)
{
    return FETCH(TO(jsession, js), ONE(jarray), "run_bulk_jobs", "cTnnnn", jt, begin, end, step,
                 max_parallel);
}

#define WAIT(result, type, which, goal)                                                                   \
    result drmaa2_jsession_wait_##which##_##goal(drmaa2_jsession js, drmaa2_j_list jobs, time_t timeout) { \
        return FETCH(TO(jsession, js), type, "wait_" #which, "sJn", #goal, jobs, (long long)timeout);     \
    }

WAIT(drmaa2_j, ONE(j), any, started)
WAIT(drmaa2_j, ONE(j), any, terminated)
WAIT(drmaa2_j_list, MANY(j), all, started)
WAIT(drmaa2_j_list, MANY(j), all, terminated)

drmaa2_j_list drmaa2_msession_get_all_jobs(drmaa2_msession ms, drmaa2_jinfo filter)
{
    return FETCH(TO(msession, ms), MANY(j), "all_jobs", "F", filter);
}

drmaa2_queueinfo_list drmaa2_msession_get_all_queues(drmaa2_msession ms, drmaa2_string_list names)
{
    return FETCH(TO(msession, ms), MANY(queueinfo), "queues", "nS", (long long)!names, names);
}

drmaa2_machineinfo_list drmaa2_msession_get_all_machines(drmaa2_msession ms, drmaa2_string_list names)
{
    return FETCH(TO(msession, ms), MANY(machineinfo), "machines", "nS", (long long)!names, names);
}
