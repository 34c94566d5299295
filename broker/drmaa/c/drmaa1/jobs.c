/* These functions submit jobs, control them and wait for them. */
#include <stdlib.h>

#include "internal.h"

static buffer *begin_submit(session_call *it, const drmaa_job_template_t *jt)
{
    buffer *request = begin_in_session(it);
    call_put_context(&it->wire);
    put_template(request, jt);
    return request;
}

int drmaa_run_job(char *id, size_t size, const drmaa_job_template_t *jt, char *diagnosis, size_t diagnosis_size)
{
    session_call it;
    REQUIRE(id);
    REQUIRE(size);
    REQUIRE(jt);
    begin_submit(&it, jt);
    int number = send_in_session(&it, "drmaa/run_job", 1, DIAGNOSIS);
    if (!number)
        copy_text(id, size, buffer_take(&it.wire.reply));
    return end_in_session(&it, number);
}

int drmaa_run_bulk_jobs(drmaa_job_ids_t **ids, const drmaa_job_template_t *jt, int start, int end, int step,
                        char *diagnosis, size_t diagnosis_size)
{
    session_call it;
    REQUIRE(ids);
    *ids = NULL;
    REQUIRE(jt);
    buffer *request = begin_submit(&it, jt);
    buffer_put_number(request, start);
    buffer_put_number(request, end);
    buffer_put_number(request, step);
    int number = send_in_session(&it, "drmaa/run_bulk_jobs", 1, DIAGNOSIS);
    if (!number && !(*ids = list_from(&it.wire.reply)))
        number = refuse(DRMAA_ERRNO_NO_MEMORY, NULL, DIAGNOSIS);
    return end_in_session(&it, number);
}

int drmaa_control(const char *id, int action, char *diagnosis, size_t diagnosis_size)
{
    session_call it;
    REQUIRE(id);
    buffer *request = begin_in_session(&it);
    buffer_put(request, id);
    buffer_put_number(request, action);
    return end_in_session(&it, send_in_session(&it, "drmaa/control", 0, DIAGNOSIS));
}

int drmaa_job_ps(const char *id, int *state, char *diagnosis, size_t diagnosis_size)
{
    session_call it;
    REQUIRE(id);
    REQUIRE(state);
    buffer_put(begin_in_session(&it), id);
    int number = send_in_session(&it, "drmaa/job_ps", 1, DIAGNOSIS);
    *state = number ? DRMAA_PS_UNDETERMINED : atoi(buffer_take(&it.wire.reply));
    return end_in_session(&it, number);
}

int drmaa_synchronize(const char *ids[], signed long timeout, int dispose, char *diagnosis, size_t diagnosis_size)
{
    session_call it;
    REQUIRE(ids);
    buffer *request = begin_in_session(&it);
    buffer_put_list(request, ids);
    buffer_put_number(request, timeout);
    buffer_put_number(request, dispose != 0);
    return end_in_session(&it, send_in_session(&it, "drmaa/synchronize", 0, DIAGNOSIS));
}

int drmaa_wait(const char *id, char *ended_id, size_t size, int *stat, signed long timeout,
               drmaa_attr_values_t **usage, char *diagnosis, size_t diagnosis_size)
{
    session_call it;
    if (usage)
        *usage = NULL;
    REQUIRE(id);
    buffer *request = begin_in_session(&it), *reply = &it.wire.reply;
    buffer_put(request, id);
    buffer_put_number(request, timeout);
    int number = send_in_session(&it, "drmaa/wait", 4, DIAGNOSIS);
    if (number)
        return end_in_session(&it, number);

    copy_text(ended_id, size, buffer_take(reply));
    const char *ending = buffer_take(reply), *exit_code = buffer_take(reply), *signal = buffer_take(reply);
    if (stat)
        *stat = pack_status(ending, exit_code, signal);
    if (usage && !(*usage = list_from(reply)))
        number = refuse(DRMAA_ERRNO_NO_RUSAGE, "there is no memory for the job's usage", DIAGNOSIS);
    return end_in_session(&it, number);
}
