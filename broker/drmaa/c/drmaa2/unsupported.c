/* Reservations and acting as another user are not supported, so these functions only report that. */
#include "errors.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

static drmaa2_error no_reservations(void)
{
    return fail(DRMAA2_UNSUPPORTED_OPERATION, "broker neither makes nor lists reservations; make one at the "
                                              "site, and give its name as a job's reservationId");
}

static drmaa2_error no_other_user(void)
{
    return fail(DRMAA2_UNSUPPORTED_OPERATION,
                "broker acts only for the user who runs it; use the function without _as");
}

#define RESERVING(type, name, ...) \
    drmaa2_##type drmaa2_##name(__VA_ARGS__) { return no_reservations(), NULL; }
#define AS(type, name, ...) \
    drmaa2_##type drmaa2_##name##_as(const drmaa2_sudo_t *as, __VA_ARGS__) { return no_other_user(), NULL; }
#define CONTROL_AS(name, ...) \
    drmaa2_error drmaa2_##name##_as(const drmaa2_sudo_t *as, __VA_ARGS__) { return no_other_user(); }

RESERVING(rsession, create_rsession, const char *name, const char *contact)
RESERVING(rsession, open_rsession, const char *name)
RESERVING(string_list, get_rsession_names, void)
RESERVING(string, rsession_get_contact, drmaa2_rsession rs)
RESERVING(string, rsession_get_session_name, drmaa2_rsession rs)
RESERVING(r, rsession_get_reservation, drmaa2_rsession rs, const char *id)
RESERVING(r, rsession_request_reservation, drmaa2_rsession rs, drmaa2_rtemplate rt)
RESERVING(r_list, rsession_get_reservations, drmaa2_rsession rs)
RESERVING(r_list, msession_get_all_reservations, drmaa2_msession ms)
RESERVING(string, r_get_id, drmaa2_r r)
RESERVING(string, r_get_session_name, drmaa2_r r)
RESERVING(rtemplate, r_get_rtemplate, drmaa2_r r)
RESERVING(rinfo, r_get_info, drmaa2_r r)

drmaa2_error drmaa2_close_rsession(drmaa2_rsession rs) { return no_reservations(); }
drmaa2_error drmaa2_destroy_rsession(const char *name) { return no_reservations(); }
drmaa2_error drmaa2_r_terminate(drmaa2_r r) { return no_reservations(); }

/* No reservation is ever made, so there is none to free. */
void drmaa2_rsession_free(drmaa2_rsession *rs) {}
void drmaa2_r_free(drmaa2_r *r) {}
void drmaa2_r_list_default_callback(void **value) {}

AS(jsession, create_jsession, const char *name, const char *contact)
AS(rsession, create_rsession, const char *name, const char *contact)
AS(j, jsession_run_job, drmaa2_jsession js, drmaa2_jtemplate jt)
AS(jarray, jsession_run_bulk_jobs, drmaa2_jsession js, drmaa2_jtemplate jt, long long begin, long long end,
   long long step, long long max_parallel)
AS(r, rsession_request_reservation, drmaa2_rsession rs, drmaa2_rtemplate rt)

CONTROL_AS(destroy_jsession, const char *name)
CONTROL_AS(destroy_rsession, const char *name)
CONTROL_AS(r_terminate, drmaa2_r r)
CONTROL_AS(j_suspend, drmaa2_j job)
CONTROL_AS(j_resume, drmaa2_j job)
CONTROL_AS(j_hold, drmaa2_j job)
CONTROL_AS(j_release, drmaa2_j job)
CONTROL_AS(j_terminate, drmaa2_j job, drmaa2_bool forced)
CONTROL_AS(j_terminate_all, drmaa2_j job, drmaa2_bool forced)
