/* submit SITE...: for each site, a session with an array on the machine that has the most memory.
 * collect SITE...: wait for those arrays, and print a line for each job. */
#include "check.h"

static void submit(const char *site)
{
    drmaa2_msession ms = drmaa2_open_msession(NULL);
    CHECK(ms);
    drmaa2_string_list names = drmaa2_list_create(DRMAA2_STRINGLIST, NULL);
    OK(drmaa2_list_add(names, site));
    drmaa2_machineinfo_list machines = drmaa2_msession_get_all_machines(ms, names);
    CHECK(machines);
    const drmaa2_machineinfo_s *best = NULL;
    for (long at = 0; at < drmaa2_list_size(machines); at++) {
        const drmaa2_machineinfo_s *each = drmaa2_list_get(machines, at);
        if (each->available && (!best || each->physMemory > best->physMemory)) best = each;
    }
    CHECK(best && best->machineOS == DRMAA2_LINUX && best->sockets * best->coresPerSocket > 0);

    drmaa2_jsession js = drmaa2_create_jsession(site, NULL);
    drmaa2_jtemplate jt = shell_job(
        "until [ -e gate ]; do sleep 0.2; done;"
        "echo $BROKER_SITE ${SLURMD_NODENAME:-$HOSTNAME} >$BROKER_SITE." DRMAA2_INDEX);
    jt->candidateMachines = drmaa2_list_create(DRMAA2_STRINGLIST, NULL);
    OK(drmaa2_list_add(jt->candidateMachines, best->name));
    drmaa2_jarray array = drmaa2_jsession_run_bulk_jobs(js, jt, 1, 3, 1, DRMAA2_UNSET_NUM);
    drmaa2_j_list jobs = drmaa2_jarray_get_jobs(array);
    CHECK(drmaa2_list_size(jobs) == 3);
    puts(best->name);

    OK(drmaa2_close_jsession(js));
    OK(drmaa2_close_msession(ms));
    drmaa2_list_free(&jobs);
    drmaa2_jarray_free(&array);
    drmaa2_jtemplate_free(&jt);
    drmaa2_jsession_free(&js);
    drmaa2_list_free(&machines);
    drmaa2_list_free(&names);
    drmaa2_msession_free(&ms);
}

static void collect(const char *site)
{
    drmaa2_jsession js = drmaa2_open_jsession(site);
    drmaa2_j_list jobs = drmaa2_jsession_get_jobs(js, NULL);
    drmaa2_j_list ended = drmaa2_jsession_wait_all_terminated(js, jobs, 180);
    CHECK(ended);
    for (long at = 0; at < drmaa2_list_size(ended); at++) {
        drmaa2_jinfo info = drmaa2_j_get_info((drmaa2_j)drmaa2_list_get(ended, at));
        printf("%s %d\n", (const char *)drmaa2_list_get(info->allocatedMachines, 0), info->exitStatus);
        drmaa2_jinfo_free(&info);
    }
    drmaa2_list_free(&ended);
    drmaa2_list_free(&jobs);
    OK(drmaa2_close_jsession(js));
    drmaa2_jsession_free(&js);
    OK(drmaa2_destroy_jsession(site));
}

int main(int count, char **words)
{
    for (int at = 2; at < count; at++) (strcmp(words[1], "submit") ? collect : submit)(words[at]);
}
