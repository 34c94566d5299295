/* Every wrong call has the standard's error. With an argument, no daemon can be had. */
#include "check.h"

static void null_arguments(drmaa2_jsession js)
{
    drmaa2_error (*const on_jobs[])(drmaa2_j) = {drmaa2_j_suspend, drmaa2_j_resume, drmaa2_j_hold,
        drmaa2_j_release, drmaa2_j_terminate, drmaa2_j_terminate_all, drmaa2_j_reap};
    drmaa2_error (*const on_arrays[])(drmaa2_jarray) = {drmaa2_jarray_suspend, drmaa2_jarray_resume,
        drmaa2_jarray_hold, drmaa2_jarray_release, drmaa2_jarray_terminate, drmaa2_jarray_terminate_all,
        drmaa2_jarray_reap};
    for (int at = 0; at < 7; at++) {
        REFUSES(on_jobs[at](NULL), INVALID_ARGUMENT);
        REFUSES(on_arrays[at](NULL), INVALID_ARGUMENT);
    }
#define NOTHING(call) FAILS(drmaa2_##call, NULL, INVALID_ARGUMENT)
    NOTHING(open_jsession(NULL));
    NOTHING(jsession_get_contact(NULL));
    NOTHING(jsession_get_session_name(NULL));
    NOTHING(jsession_get_job_categories(NULL));
    NOTHING(jsession_get_jobs(NULL, NULL));
    NOTHING(jsession_get_job_array(js, NULL));
    NOTHING(jsession_run_job(NULL, NULL));
    NOTHING(jsession_run_job(js, NULL));
    NOTHING(jsession_run_bulk_jobs(js, NULL, 1, 2, 1, 1));
    NOTHING(jsession_wait_any_started(js, NULL, 0));
    NOTHING(jsession_wait_all_terminated(NULL, NULL, 0));
    NOTHING(msession_get_all_jobs(NULL, NULL));
    NOTHING(msession_get_all_queues(NULL, NULL));
    NOTHING(msession_get_all_machines(NULL, NULL));
    NOTHING(j_get_id(NULL));
    NOTHING(j_get_info(NULL));
    NOTHING(j_get_jtemplate(NULL));
    NOTHING(j_get_session_name(NULL));
    NOTHING(jarray_get_jobs(NULL));
    NOTHING(list_get(NULL, 0));
    NOTHING(dict_get(NULL, "key"));
    NOTHING(dict_list(NULL));
    NOTHING(get_instance_value(NULL, "site"));
    FAILS(drmaa2_j_get_state(NULL, NULL), DRMAA2_UNSET_JSTATE, INVALID_ARGUMENT);
    FAILS(drmaa2_list_size(NULL), -1, INVALID_ARGUMENT);
    REFUSES(drmaa2_j_wait_terminated(NULL, 0), INVALID_ARGUMENT);
    REFUSES(drmaa2_close_jsession(NULL), INVALID_ARGUMENT);
    REFUSES(drmaa2_close_msession(NULL), INVALID_ARGUMENT);
    REFUSES(drmaa2_destroy_jsession(NULL), INVALID_ARGUMENT);
    REFUSES(drmaa2_list_add(NULL, "value"), INVALID_ARGUMENT);
    REFUSES(drmaa2_dict_set(NULL, "key", "value"), INVALID_ARGUMENT);
    drmaa2_string_free(NULL);
    drmaa2_list_free(NULL);
    drmaa2_dict_free(NULL);
    drmaa2_jtemplate_free(NULL);
    drmaa2_jsession_free(NULL);
    drmaa2_msession_free(NULL);
}

static void containers(void)
{
    drmaa2_list list = drmaa2_list_create(DRMAA2_STRINGLIST, drmaa2_string_list_default_callback);
    for (int count = 0; count < 100; count++)
        OK(drmaa2_list_add(list, strdup(count == 1 ? "second" : "other")));
    OK(drmaa2_list_del(list, 0));
    OK(uge_drmaa2_list_set(list, 98, strdup("last")));
    CHECK(drmaa2_list_size(list) == 99 && !strcmp(drmaa2_list_get(list, 0), "second"));
    NOTHING(list_get(list, 99));
    REFUSES(drmaa2_list_del(list, -1), INVALID_ARGUMENT);
    REFUSES(drmaa2_list_add(list, NULL), INVALID_ARGUMENT);
    NOTHING(list_create(DRMAA2_UNSET_LISTTYPE, NULL));
    drmaa2_list_free(&list);
    CHECK(!list);

    drmaa2_dict dict = drmaa2_dict_create(drmaa2_dict_default_callback);
    char *key = strdup("key");
    OK(drmaa2_dict_set(dict, strdup("gone"), strdup("soon")));
    OK(drmaa2_dict_set(dict, key, strdup("old")));
    OK(drmaa2_dict_set(dict, key, strdup("newer")));
    OK(drmaa2_dict_set(dict, strdup("key"), strdup("newest")));
    OK(drmaa2_dict_del(dict, "gone"));
    CHECK(!drmaa2_dict_has(dict, "gone") && !strcmp(drmaa2_dict_get(dict, "key"), "newest"));
    NOTHING(dict_get(dict, "gone"));
    REFUSES(drmaa2_dict_del(dict, "gone"), INVALID_ARGUMENT);
    drmaa2_dict_free(&dict);

    drmaa2_version version = drmaa2_get_drmaa_version();
    REFUSES(drmaa2_set_instance_value(version, "site", "too small for it"), INVALID_ARGUMENT);
    drmaa2_version_free(&version);
}

static void wrong_states_and_names(drmaa2_jsession js)
{
    NOTHING(create_jsession("misuse", NULL));
    NOTHING(open_jsession("absent"));
    NOTHING(jsession_get_job_array(js, "999999"));
    REFUSES(drmaa2_destroy_jsession("absent"), INVALID_ARGUMENT);
    FAILS(drmaa2_create_rsession("later", NULL), NULL, UNSUPPORTED_OPERATION);
    FAILS(drmaa2_create_jsession_as(NULL, "theirs", NULL), NULL, UNSUPPORTED_OPERATION);
    CHECK(drmaa2_supports(DRMAA2_CALLBACK) && !drmaa2_supports(DRMAA2_ADVANCE_RESERVATION));

    drmaa2_jtemplate jt = shell_job("true");
    jt->machineOS = 77;
    NOTHING(jsession_run_job(js, jt));
    jt->machineOS = DRMAA2_AIX;
    FAILS(drmaa2_jsession_run_job(js, jt), NULL, DENIED_BY_DRMS);
    jt->machineOS = DRMAA2_UNSET_OS;
    jt->submitAsHold = DRMAA2_TRUE;
    drmaa2_j job = drmaa2_jsession_run_job(js, jt);
    REFUSES(drmaa2_j_suspend(job), INVALID_STATE);
    REFUSES(drmaa2_j_reap(job), INVALID_STATE);
    REFUSES(drmaa2_j_wait_started(job, DRMAA2_ZERO_TIME), TIMEOUT);
    REFUSES(drmaa2_j_wait_started(job, DRMAA2_UNSET_TIME), INVALID_ARGUMENT);
    NOTHING(jsession_wait_any_started(js, jt->args, 0));
    OK(drmaa2_j_terminate(job));
    REFUSES(drmaa2_j_release(job), INVALID_STATE);

    OK(drmaa2_close_jsession(js));
    REFUSES(drmaa2_close_jsession(js), INVALID_SESSION);
    FAILS(drmaa2_jsession_run_job(js, jt), NULL, INVALID_SESSION);
    FAILS(drmaa2_j_get_info(job), NULL, INVALID_SESSION);
    drmaa2_j_free(&job);
    drmaa2_jtemplate_free(&jt);

    drmaa2_msession ms = drmaa2_open_msession(NULL);
    OK(drmaa2_close_msession(ms));
    REFUSES(drmaa2_close_msession(ms), INVALID_SESSION);
    FAILS(drmaa2_msession_get_all_queues(ms, NULL), NULL, INVALID_SESSION);
    drmaa2_msession_free(&ms);
}

static void ignore(drmaa2_notification *notification) { drmaa2_notification_free(notification); }

int main(int count, char **words)
{
    if (count > 1 && !strcmp(words[1], "absent")) {
        FAILS(drmaa2_create_jsession("misuse", NULL), NULL, DRM_COMMUNICATION);
        FAILS(drmaa2_open_msession(NULL), NULL, DRM_COMMUNICATION);
        REFUSES(drmaa2_register_event_notification(ignore), DRM_COMMUNICATION);
        puts(drmaa2_get_jsession_names() ? "" : "no daemon");
        return 0;
    }
    drmaa2_jsession js = drmaa2_create_jsession("misuse", NULL);
    CHECK(js);
    null_arguments(js);
    containers();
    wrong_states_and_names(js);
    drmaa2_jsession_free(&js);
    OK(drmaa2_destroy_jsession("misuse"));
    puts("all refused");
}
