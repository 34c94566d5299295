/* `drmaa rate N` prints run_job calls a second, and `drmaa held N` likewise for jobs on hold.
 * `drmaa latency N` prints each job's seconds from submit to wait. */
#include <drmaa.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static char why[DRMAA_ERROR_STRING_BUFFER];
#define WHY why, sizeof why - 1

static void check(int error)
{
    if (error) {
        fprintf(stderr, "error %d: %s\n", error, why);
        exit(1);
    }
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int count, char **words)
{
    drmaa_job_template_t *jt;
    char id[100];
    int jobs = count == 3 ? atoi(words[2]) : 0, stat, exited, code;

    check(drmaa_init(NULL, WHY));
    check(drmaa_allocate_job_template(&jt, WHY));
    check(drmaa_set_attribute(jt, DRMAA_REMOTE_COMMAND, "/bin/true", WHY));
    check(drmaa_set_attribute(jt, DRMAA_OUTPUT_PATH, ":/dev/null", WHY));
    check(drmaa_set_attribute(jt, DRMAA_JOIN_FILES, "y", WHY));
    if (jobs && !strcmp(words[1], "held"))
        check(drmaa_set_attribute(jt, DRMAA_JS_STATE, DRMAA_SUBMISSION_STATE_HOLD, WHY));
    double began = now();
    if (jobs && strcmp(words[1], "latency")) {
        for (int job = 0; job < jobs; job++)
            check(drmaa_run_job(id, sizeof id - 1, jt, WHY));
        printf("%f\n", jobs / (now() - began));
        drmaa_control(DRMAA_JOB_IDS_SESSION_ALL, DRMAA_CONTROL_TERMINATE, WHY); /* some have ended already */
        check(drmaa_synchronize((const char *[]){DRMAA_JOB_IDS_SESSION_ALL, NULL}, 120, 1, WHY));
    } else {
        for (int job = 0; job < jobs; job++, began = now()) {
            check(drmaa_run_job(id, sizeof id - 1, jt, WHY));
            check(drmaa_wait(id, NULL, 0, &stat, 120, NULL, WHY));
            printf("%f\n", now() - began);
            check(drmaa_wifexited(&exited, stat, WHY));
            check(drmaa_wexitstatus(&code, stat, WHY));
            check(!exited || code);
        }
    }
    check(drmaa_exit(WHY));
}
