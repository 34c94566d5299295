/* Threads run jobs in one session, while a callback counts their ends. */
#include <pthread.h>
#include <semaphore.h>

#include "check.h"

enum { THREADS = 6 };

static drmaa2_jsession js;
static sem_t ends;

static void on_news(drmaa2_notification *news)
{
    CHECK((*news)->event == DRMAA2_NEW_STATE && !strcmp((*news)->sessionName, "threads"));
    if ((*news)->jobState >= DRMAA2_DONE) sem_post(&ends);
    drmaa2_notification_free(news);
}

static void check_template(drmaa2_j job)
{
    drmaa2_jtemplate jt = drmaa2_j_get_jtemplate(job);
    CHECK(jt && !strcmp(jt->remoteCommand, "sh") && drmaa2_list_size(jt->args) == 2 && !jt->jobName);
    CHECK(jt->priority == -1 && jt->minSlots == DRMAA2_UNSET_NUM && jt->joinFiles && !jt->rerunnable);
    CHECK(jt->deadlineTime == DRMAA2_INFINITE_TIME && jt->startTime > 0 && jt->machineOS == DRMAA2_LINUX);
    CHECK(!strcmp(drmaa2_dict_get(jt->resourceLimits, DRMAA2_OPEN_FILES), "99"));
    CHECK(is(drmaa2_get_instance_value(jt, "nativeSpecification"), "--name threaded"));
    drmaa2_jtemplate_free(&jt);
}

static void *run_one(void *argument)
{
    int code = (long)argument;
    char digit[] = {'0' + code, 0};
    drmaa2_jtemplate jt = shell_job("[ $(ulimit -n) = 99 ] && exit $CODE");
    jt->jobEnvironment = drmaa2_dict_create(NULL);
    jt->resourceLimits = drmaa2_dict_create(NULL);
    OK(drmaa2_dict_set(jt->jobEnvironment, "CODE", digit));
    OK(drmaa2_dict_set(jt->resourceLimits, DRMAA2_OPEN_FILES, "99"));
    OK(drmaa2_set_instance_value(jt, "nativeSpecification", "--name threaded"));
    jt->priority = -1, jt->joinFiles = DRMAA2_TRUE, jt->machineOS = DRMAA2_LINUX;
    jt->startTime = DRMAA2_NOW, jt->deadlineTime = DRMAA2_INFINITE_TIME;
    drmaa2_j job = drmaa2_jsession_run_job(js, jt);
    drmaa2_jtemplate_free(&jt);
    OK(drmaa2_j_wait_terminated(job, DRMAA2_INFINITE_TIME));
    check_template(job);

    drmaa2_string substate;
    CHECK(drmaa2_j_get_state(job, &substate) == (code ? DRMAA2_FAILED : DRMAA2_DONE));
    CHECK(is(substate, code ? "failed" : "done"));
    drmaa2_jinfo info = drmaa2_j_get_info(job);
    CHECK(info->exitStatus == code && !strcmp(info->jobName, "threaded") && !info->terminatingSignal);
    CHECK(info->finishTime >= info->submissionTime && drmaa2_list_size(info->allocatedMachines) == 1);
    CHECK(is(drmaa2_get_instance_value(info, "site"), "here"));

    drmaa2_j_list same = drmaa2_jsession_get_jobs(js, info); /* a job matches its own info */
    CHECK(drmaa2_list_size(same) == 1);
    CHECK(is(drmaa2_j_get_id((drmaa2_j)drmaa2_list_get(same, 0)), info->jobId));
    OK(drmaa2_j_reap(job));
    drmaa2_list_free(&same);
    drmaa2_jinfo_free(&info);
    drmaa2_j_free(&job);
    return NULL;
}

int main(void)
{
    pthread_t threads[THREADS];
    sem_init(&ends, 0, 0);
    OK(drmaa2_register_event_notification(on_news));
    CHECK(js = drmaa2_create_jsession("threads", NULL));
    for (long at = 0; at < THREADS; at++) pthread_create(&threads[at], NULL, run_one, (void *)at);
    for (int at = 0; at < THREADS; at++) pthread_join(threads[at], NULL);
    for (int at = 0; at < THREADS; at++) sem_wait(&ends);
    OK(drmaa2_register_event_notification(NULL));

    drmaa2_j_list left = drmaa2_jsession_get_jobs(js, NULL);
    printf("%ld left\n", drmaa2_list_size(left));
    drmaa2_list_free(&left);
    drmaa2_jsession_free(&js);
}
