/* The first byte chooses a call, and whether the rest is a whole reply or only its body.
 * The rest is also every string that the call takes. */
#include <string.h>

#include "drmaa1/drmaa.h"
#include "replies.h"

#define DIAGNOSIS diagnosis, sizeof diagnosis

static void drain(drmaa_attr_values_t *values)
{
    char value[7];
    while (!drmaa_get_next_attr_value(values, value, sizeof value))
        ;
    drmaa_release_attr_values(values);
}

static void make_call(int which, const char *text, drmaa_job_template_t *jt)
{
    static char home[2 * PATH_MAX];
    char diagnosis[33], result[9];
    drmaa_attr_values_t *values = NULL;
    drmaa_job_ids_t *ids = NULL;
    daemon_place place;
    int number = 0;

    switch (which % 9) {
    case 0:
        drmaa_exit(DIAGNOSIS);
        drmaa_init(text, DIAGNOSIS);
        drmaa_get_contact(result, sizeof result, DIAGNOSIS);
        break;
    case 1: drmaa_run_job(result, sizeof result, jt, DIAGNOSIS); break;
    case 2:
        drmaa_run_bulk_jobs(&ids, jt, 1, 2, 1, DIAGNOSIS);
        drain((drmaa_attr_values_t *)ids);
        break;
    case 3: drmaa_strerror(drmaa_job_ps(text, &number, DIAGNOSIS)); break;
    case 4:
        drmaa_wait(text, result, sizeof result, &number, 0, &values, DIAGNOSIS);
        drmaa_wtermsig(result, sizeof result, number, DIAGNOSIS);
        break;
    case 5:
        drmaa_get_attribute(jt, text, result, sizeof result, DIAGNOSIS);
        drmaa_set_attribute(jt, text, text, DIAGNOSIS);
        drmaa_get_attribute(jt, text, result, sizeof result, DIAGNOSIS);
        break;
    case 6:
        drmaa_set_vector_attribute(jt, text, (const char *[]){text, "", NULL}, DIAGNOSIS);
        drmaa_get_vector_attribute(jt, text, &values, DIAGNOSIS);
        break;
    case 7: drmaa_get_DRMAA_implementation(result, sizeof result, DIAGNOSIS); break;
    case 8:
        snprintf(home, sizeof home, "BROKER_HOME=%s", text);
        putenv(home);
        daemon_locate(&place);
    }
    drain(values);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    drmaa_job_template_t *jt;
    if (!size)
        return 0;
    char *text = strndup((const char *)data + 1, size - 1);
    REPLY_WITH("0\0handle\0contact");
    if (drmaa_init(NULL, NULL, 0) || drmaa_allocate_job_template(&jt, NULL, 0))
        abort();
    reply_with(data + 1, size - 1, data[0] < 128);
    make_call(data[0] % 128, text, jt);
    drmaa_delete_job_template(jt, NULL, 0);
    drmaa_exit(NULL, 0);
    free(text);
    return 0;
}
