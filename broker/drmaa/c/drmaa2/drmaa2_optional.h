/* drmaa2.h includes this file, which declares reservations and Altair's additions to the standard. */
#ifndef DRMAA2_H
#error "include drmaa2.h instead"
#endif

/* These additions of Altair's work. `all` means the job's whole array; `forced` changes nothing. */

void uge_drmaa2_list_free_root(drmaa2_list *list); /* This frees the list, but not its entries. */
drmaa2_error uge_drmaa2_list_set(drmaa2_list list, long position, void *value);
drmaa2_dict uge_vi_impl_spec_get(drmaa2_version version);
drmaa2_error drmaa2_j_terminate_forced(drmaa2_j job);
drmaa2_error drmaa2_j_terminate_all(drmaa2_j job);
drmaa2_error drmaa2_j_terminate_forced_all(drmaa2_j job);
drmaa2_error drmaa2_jarray_terminate_all(drmaa2_jarray array);

/* All the following functions fail with DRMAA2_UNSUPPORTED_OPERATION. The first handle reservations. */

drmaa2_rsession drmaa2_create_rsession(const char *name, const char *contact);
drmaa2_rsession drmaa2_open_rsession(const char *name);
drmaa2_error drmaa2_close_rsession(drmaa2_rsession rs);
drmaa2_error drmaa2_destroy_rsession(const char *name);
drmaa2_string_list drmaa2_get_rsession_names(void);
drmaa2_string drmaa2_rsession_get_contact(drmaa2_rsession rs);
drmaa2_string drmaa2_rsession_get_session_name(drmaa2_rsession rs);
drmaa2_r drmaa2_rsession_get_reservation(drmaa2_rsession rs, const char *id);
drmaa2_r drmaa2_rsession_request_reservation(drmaa2_rsession rs, drmaa2_rtemplate rt);
drmaa2_r_list drmaa2_rsession_get_reservations(drmaa2_rsession rs);
drmaa2_r_list drmaa2_msession_get_all_reservations(drmaa2_msession ms);
drmaa2_string drmaa2_r_get_id(drmaa2_r r);
drmaa2_string drmaa2_r_get_session_name(drmaa2_r r);
drmaa2_rtemplate drmaa2_r_get_rtemplate(drmaa2_r r);
drmaa2_rinfo drmaa2_r_get_info(drmaa2_r r);
drmaa2_error drmaa2_r_terminate(drmaa2_r r);

/* These would act as another user. */

typedef struct {
    char username[128], groupname[128];
    long uid, gid;
} drmaa2_sudo_t;

drmaa2_jsession drmaa2_create_jsession_as(const drmaa2_sudo_t *as, const char *name, const char *contact);
drmaa2_rsession drmaa2_create_rsession_as(const drmaa2_sudo_t *as, const char *name, const char *contact);
drmaa2_error drmaa2_destroy_jsession_as(const drmaa2_sudo_t *as, const char *name);
drmaa2_error drmaa2_destroy_rsession_as(const drmaa2_sudo_t *as, const char *name);
drmaa2_j drmaa2_jsession_run_job_as(const drmaa2_sudo_t *as, drmaa2_jsession js, drmaa2_jtemplate jt);
drmaa2_jarray drmaa2_jsession_run_bulk_jobs_as(const drmaa2_sudo_t *as, drmaa2_jsession js,
                                               drmaa2_jtemplate jt, long long begin, long long end,
                                               long long step, long long max_parallel);
drmaa2_r drmaa2_rsession_request_reservation_as(const drmaa2_sudo_t *as, drmaa2_rsession rs,
                                                drmaa2_rtemplate rt);
drmaa2_error drmaa2_r_terminate_as(const drmaa2_sudo_t *as, drmaa2_r r);
drmaa2_error drmaa2_j_suspend_as(const drmaa2_sudo_t *as, drmaa2_j job);
drmaa2_error drmaa2_j_resume_as(const drmaa2_sudo_t *as, drmaa2_j job);
drmaa2_error drmaa2_j_hold_as(const drmaa2_sudo_t *as, drmaa2_j job);
drmaa2_error drmaa2_j_release_as(const drmaa2_sudo_t *as, drmaa2_j job);
drmaa2_error drmaa2_j_terminate_as(const drmaa2_sudo_t *as, drmaa2_j job, drmaa2_bool forced);
drmaa2_error drmaa2_j_terminate_all_as(const drmaa2_sudo_t *as, drmaa2_j job, drmaa2_bool forced);
