/* The first byte chooses a call, and the rest is its reply's body. What comes back is used as a program would. */
#include "drmaa2/calls.h"
#include "replies.h"

static void use_job(drmaa2_j job)
{
    drmaa2_string substate = NULL, id = drmaa2_j_get_id(job);
    drmaa2_j_get_state(job, &substate);
    drmaa2_string_free(&substate);
    drmaa2_string_free(&id);
}

static void use_jobs(drmaa2_jsession js, drmaa2_j_list jobs)
{
    drmaa2_j first = drmaa2_jsession_wait_any_started(js, jobs, 0);
    for (long at = 0; at < drmaa2_list_size(jobs) && at < 3; at++)
        use_job((drmaa2_j)drmaa2_list_get(jobs, at));
    drmaa2_j_free(&first);
    drmaa2_list_free(&jobs);
}

/* As the thread of events.c reads it. */
static void use_news(news_s *news)
{
    for (long at = 0; news && at < news->notifications->size; at++)
        is_open(((drmaa2_notification)news->notifications->entries[at])->sessionName);
    record_free(&news_record, (void **)&news);
}

static void make_call(int which, drmaa2_jsession js, drmaa2_msession ms)
{
    struct drmaa2_j_s known = {"1", "s", "name"};
    drmaa2_jtemplate jt = NULL;
    drmaa2_jsession other = NULL;
    drmaa2_jarray array = NULL;
    drmaa2_list list = NULL;
    drmaa2_j job = NULL;

    switch (which % 8) {
    case 0: other = drmaa2_open_jsession("other"), use_job(&known); break;
    case 1: use_job(&known); break;
    case 2: use_jobs(js, drmaa2_jsession_get_jobs(js, NULL)); break;
    case 3:
        array = drmaa2_jsession_get_job_array(js, "1");
        use_jobs(js, drmaa2_jarray_get_jobs(array));
        break;
    case 4: job = drmaa2_jsession_run_job(js, jt = drmaa2_j_get_jtemplate(&known)); break;
    case 5: list = drmaa2_msession_get_all_machines(ms, NULL); break;
    case 6: list = drmaa2_get_jsession_names(); break;
    case 7: use_news(FETCH(TO(manager, NULL), ONE(news), "news", "n", 0LL));
    }
    drmaa2_jtemplate_free(&jt);
    drmaa2_jsession_free(&other);
    drmaa2_jarray_free(&array);
    drmaa2_list_free(&list);
    drmaa2_j_free(&job);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!size)
        return 0;
    REPLY_WITH("0\0" "2\0name\0s\0contact\0c");
    drmaa2_jsession js = drmaa2_open_jsession("s");
    drmaa2_msession ms = drmaa2_open_msession("m");
    if (!js || !ms)
        abort();
    reply_with(data + 1, size - 1, true);
    make_call(data[0], js, ms);
    drmaa2_jsession_free(&js);
    drmaa2_msession_free(&ms);
    return 0;
}
