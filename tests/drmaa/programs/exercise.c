/* Uses the library as programs do, and as they should not. The first argument picks the scene. */
#include <assert.h>
#include <drmaa.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local char why[DRMAA_ERROR_STRING_BUFFER];
#define WHY why, sizeof why
#define GIVES(error, call) expect(DRMAA_ERRNO_##error, call, __LINE__)
#define OK(call) GIVES(SUCCESS, call)

static void expect(int wanted, int got, int line)
{
    if (got != wanted) {
        printf("line %d: error %d, not %d: %s\n", line, got, wanted, why);
        exit(1);
    }
}

static drmaa_job_template_t *script(const char *text)
{
    drmaa_job_template_t *jt;
    OK(drmaa_allocate_job_template(&jt, WHY));
    OK(drmaa_set_attribute(jt, DRMAA_REMOTE_COMMAND, "sh", WHY));
    OK(drmaa_set_vector_attribute(jt, DRMAA_V_ARGV, (const char *[]){"-c", text, NULL}, WHY));
    return jt;
}

static int status_of(const char *text)
{
    drmaa_job_template_t *jt = script(text);
    char id[32];
    int stat;
    OK(drmaa_run_job(id, sizeof id, jt, WHY));
    OK(drmaa_delete_job_template(jt, WHY));
    OK(drmaa_wait(id, NULL, 0, &stat, DRMAA_TIMEOUT_WAIT_FOREVER, NULL, WHY));
    return stat;
}

static void without_a_session(void)
{
    drmaa_job_template_t *jt;
    char text[100];
    unsigned major, minor;
    int state;
    GIVES(NO_ACTIVE_SESSION, drmaa_exit(NULL, 0));
    GIVES(NO_ACTIVE_SESSION, drmaa_allocate_job_template(&jt, WHY));
    GIVES(NO_ACTIVE_SESSION, drmaa_job_ps("1", &state, WHY));
    OK(drmaa_version(&major, &minor, WHY));
    assert(major == 1 && minor == 0);
    OK(drmaa_get_DRM_system(text, 7, WHY));
    assert(!strcmp(text, "broker"));
    OK(drmaa_get_DRMAA_implementation(text, sizeof text, WHY));
    assert(strstr(text, "DRMAA 1.0"));
    for (int number = -1; number < 27; number++)
        assert(strlen(drmaa_strerror(number)));
}

static void templates(void)
{
    drmaa_job_template_t *jt = script("true");
    drmaa_attr_values_t *values;
    drmaa_attr_names_t *names;
    char text[32], *huge = calloc(3000000, 1);
    int count;

    OK(drmaa_get_attribute(jt, DRMAA_JOIN_FILES, text, sizeof text, WHY));
    assert(!strcmp(text, "n"));
    OK(drmaa_set_attribute(jt, DRMAA_JOIN_FILES, "y", WHY));
    GIVES(INVALID_ATTRIBUTE_VALUE, drmaa_set_attribute(jt, DRMAA_JOIN_FILES, "perhaps", why, 5));
    assert(strlen(why) == 4);
    OK(drmaa_get_attribute(jt, DRMAA_JOIN_FILES, text, sizeof text, WHY));
    assert(!strcmp(text, "y"));
    OK(drmaa_set_attribute(jt, DRMAA_REMOTE_COMMAND, memset(huge, 'x', 2999999), WHY));
    OK(drmaa_get_attribute(jt, DRMAA_REMOTE_COMMAND, text, 3, WHY));
    assert(!strcmp(text, "xx"));
    GIVES(INVALID_ATTRIBUTE_VALUE, drmaa_run_job(text, sizeof text, jt, WHY));
    GIVES(INVALID_ARGUMENT, drmaa_get_attribute(jt, DRMAA_V_ARGV, text, sizeof text, WHY));

    OK(drmaa_set_vector_attribute(jt, DRMAA_V_ARGV, (const char *[]){"", "b", "", NULL}, WHY));
    OK(drmaa_get_vector_attribute(jt, DRMAA_V_ARGV, &values, WHY));
    OK(drmaa_get_next_attr_value(values, NULL, 0));
    OK(drmaa_get_next_attr_value(values, text, sizeof text));
    OK(drmaa_get_num_attr_values(values, &count));
    assert(count == 3 && !strcmp(text, "b"));
    drmaa_release_attr_values(values);
    OK(drmaa_get_vector_attribute(jt, DRMAA_V_EMAIL, &values, WHY));
    GIVES(NO_MORE_ELEMENTS, drmaa_get_next_attr_value(values, text, sizeof text));
    drmaa_release_attr_values(values);

    OK(drmaa_get_attribute_names(&names, WHY));
    OK(drmaa_get_num_attr_names(names, &count));
    assert(count == 18);
    drmaa_release_attr_names(names);
    OK(drmaa_get_vector_attribute_names(&names, WHY));
    OK(drmaa_get_next_attr_name(names, text, sizeof text));
    assert(!strcmp(text, DRMAA_V_ARGV));
    drmaa_release_attr_names(names);
    OK(drmaa_delete_job_template(jt, WHY));
    free(huge);
}

static void null_arguments(void)
{
    drmaa_job_template_t *jt = script("true");
    drmaa_job_ids_t *ids;
    char text[32];
    int numbers[] = {
        drmaa_allocate_job_template(NULL, WHY),
        drmaa_delete_job_template(NULL, WHY),
        drmaa_set_attribute(NULL, DRMAA_WD, "/", WHY),
        drmaa_set_attribute(jt, NULL, "/", WHY),
        drmaa_set_attribute(jt, DRMAA_WD, NULL, NULL, 10),
        drmaa_set_vector_attribute(jt, DRMAA_V_ENV, NULL, WHY),
        drmaa_get_attribute(jt, DRMAA_WD, NULL, 10, WHY),
        drmaa_get_attribute(NULL, DRMAA_WD, text, sizeof text, WHY),
        drmaa_get_vector_attribute(jt, DRMAA_V_ENV, NULL, WHY),
        drmaa_get_attribute_names(NULL, WHY),
        drmaa_get_next_job_id(NULL, text, sizeof text),
        drmaa_get_num_job_ids(NULL, NULL),
        drmaa_run_job(NULL, 10, jt, WHY),
        drmaa_run_job(text, sizeof text, NULL, WHY),
        drmaa_run_bulk_jobs(NULL, jt, 1, 1, 1, WHY),
        drmaa_run_bulk_jobs(&ids, jt, 2, 1, 1, WHY),
        drmaa_control(NULL, 0, WHY),
        drmaa_job_ps("1", NULL, WHY),
        drmaa_synchronize(NULL, 0, 0, WHY),
        drmaa_wait(NULL, NULL, 0, NULL, 0, NULL, WHY),
        drmaa_wifexited(NULL, 0, WHY),
        drmaa_wtermsig(NULL, 10, 0, WHY),
        drmaa_version(NULL, NULL, WHY),
        drmaa_get_contact(NULL, 10, WHY),
    };
    for (size_t at = 0; at < sizeof numbers / sizeof *numbers; at++)
        GIVES(INVALID_ARGUMENT, numbers[at]);
    drmaa_release_job_ids(ids);
    OK(drmaa_delete_job_template(jt, WHY));
}

static void endings(void)
{
    int stat = status_of("kill -USR2 $$"), exited, signaled, aborted, dumped, code;
    char name[DRMAA_SIGNAL_BUFFER];
    OK(drmaa_wifexited(&exited, stat, WHY));
    OK(drmaa_wifsignaled(&signaled, stat, WHY));
    OK(drmaa_wifaborted(&aborted, stat, WHY));
    OK(drmaa_wcoredump(&dumped, stat, WHY));
    OK(drmaa_wexitstatus(&code, stat, WHY));
    OK(drmaa_wtermsig(name, sizeof name, stat, WHY));
    assert(!exited && signaled == 1 && !aborted && !dumped && code == 255 && !strcmp(name, "SIGUSR2"));
    OK(drmaa_wtermsig(name, sizeof name, -1, WHY));
}

static void *change_submit_and_wait(void *jt)
{
    drmaa_attr_values_t *usage;
    drmaa_job_ids_t *ids;
    char id[32];
    int stat, code;
    OK(drmaa_set_attribute(jt, DRMAA_JOB_NAME, "shared", WHY));
    OK(drmaa_run_bulk_jobs(&ids, jt, 1, 2, 1, WHY));
    while (drmaa_get_next_job_id(ids, id, sizeof id) == DRMAA_ERRNO_SUCCESS) {
        OK(drmaa_wait(id, id, sizeof id, &stat, 200, &usage, WHY));
        OK(drmaa_wexitstatus(&code, stat, WHY));
        assert(code == atoi(strchr(id, '.') + 1));
        drmaa_release_attr_values(usage);
    }
    drmaa_release_job_ids(ids);
    return NULL;
}

static void *wait_until_exit(void *id)
{
    GIVES(NO_ACTIVE_SESSION, drmaa_synchronize((const char *[]){id, NULL}, -1, 1, WHY));
    return NULL;
}

static void threads_then_exit(void)
{
    drmaa_job_template_t *jt = script("exit $SGE_TASK_ID");
    pthread_t threads[4];
    char id[32], contact[DRMAA_CONTACT_BUFFER];

    for (int at = 0; at < 4; at++)
        pthread_create(&threads[at], NULL, change_submit_and_wait, jt);
    for (int at = 0; at < 4; at++)
        pthread_join(threads[at], NULL);

    OK(drmaa_set_attribute(jt, DRMAA_JS_STATE, DRMAA_SUBMISSION_STATE_HOLD, WHY));
    OK(drmaa_run_job(id, sizeof id, jt, WHY));
    pthread_create(threads, NULL, wait_until_exit, id);
    OK(drmaa_get_contact(contact, sizeof contact, WHY));
    GIVES(EXIT_TIMEOUT, drmaa_wait(id, NULL, 0, NULL, DRMAA_TIMEOUT_NO_WAIT, NULL, WHY));
    OK(drmaa_exit(WHY));
    pthread_join(threads[0], NULL);
    OK(drmaa_delete_job_template(jt, WHY));

    OK(drmaa_init(contact, WHY));
    OK(drmaa_control(DRMAA_JOB_IDS_SESSION_ALL, DRMAA_CONTROL_TERMINATE, WHY));
    OK(drmaa_wait(DRMAA_JOB_IDS_SESSION_ANY, contact, sizeof contact, NULL, -1, NULL, WHY));
    assert(!strcmp(contact, id));
}

int main(int count, char **words)
{
    if (count == 2 && !strcmp(words[1], "all")) {
        without_a_session();
        OK(drmaa_init(NULL, WHY));
        GIVES(ALREADY_ACTIVE_SESSION, drmaa_init(NULL, WHY));
        templates();
        null_arguments();
        endings();
        threads_then_exit();
    } else if (count == 3 && !strcmp(words[1], "run")) {
        int code;
        OK(drmaa_init(NULL, WHY));
        OK(drmaa_wexitstatus(&code, status_of(words[2]), WHY));
        printf("exit code %d\n", code);
    } else { /* a request too large for the socket's buffer, so that a peer that hangs up breaks the pipe */
        char *contact = calloc(3000000, 1);
        int number = drmaa_init(memset(contact, 'x', 2999999), WHY);
        printf("error %d: %s\n", number, why);
        free(contact);
        return 0;
    }
    OK(drmaa_exit(WHY));
}
