/* This is broker's DRMAA 2, in the later of the standard's two ABIs. docs/drmaa2.md is the manual.
 *
 * The caller frees whatever a function returns, except from list_get and dict_get. Each *_free takes
 * the address of the pointer, frees the members too, and leaves NULL there. A function that fails
 * returns NULL, -1 or its error; drmaa2_lasterror and drmaa2_lasterror_text then describe it, per thread.
 */
#ifndef DRMAA2_H
#define DRMAA2_H

#include <stddef.h>
#include <time.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Constants */

#define DRMAA2_ZERO_TIME ((time_t)0)
#define DRMAA2_INFINITE_TIME ((time_t)-1)
#define DRMAA2_NOW ((time_t)-2)

#define DRMAA2_HOME_DIR "$DRMAA2_HOME_DIR$"
#define DRMAA2_WORKING_DIR "$DRMAA2_WORKING_DIR$"
#define DRMAA2_INDEX "$DRMAA2_INDEX$"

#define DRMAA2_UNSET_BOOL DRMAA2_FALSE
#define DRMAA2_UNSET_ENUM (-1)
#define DRMAA2_UNSET_NUM (-1)
#define DRMAA2_UNSET_PRIORITY (-99999)
#define DRMAA2_UNSET_TIME ((time_t)-3)
#define DRMAA2_UNSET_STRING NULL
#define DRMAA2_UNSET_LIST NULL
#define DRMAA2_UNSET_DICT NULL
#define DRMAA2_UNSET_CALLBACK NULL
#define DRMAA2_UNSET_JINFO NULL
#define DRMAA2_UNSET_VERSION NULL

/* The keys of resourceLimits. Sizes are in KiB, times in seconds. */
extern const char *const DRMAA2_CORE_FILE_SIZE, *const DRMAA2_CPU_TIME, *const DRMAA2_DATA_SIZE,
    *const DRMAA2_FILE_SIZE, *const DRMAA2_OPEN_FILES, *const DRMAA2_STACK_SIZE,
    *const DRMAA2_VIRTUAL_MEMORY, *const DRMAA2_WALLCLOCK_TIME;

typedef enum drmaa2_bool { DRMAA2_FALSE, DRMAA2_TRUE } drmaa2_bool;

typedef enum drmaa2_error {
    DRMAA2_UNSET_ERROR = -1, DRMAA2_SUCCESS, DRMAA2_DENIED_BY_DRMS, DRMAA2_DRM_COMMUNICATION,
    DRMAA2_TRY_LATER, DRMAA2_SESSION_MANAGEMENT, DRMAA2_TIMEOUT, DRMAA2_INTERNAL,
    DRMAA2_INVALID_ARGUMENT, DRMAA2_INVALID_SESSION, DRMAA2_INVALID_STATE, DRMAA2_OUT_OF_RESOURCE,
    DRMAA2_UNSUPPORTED_ATTRIBUTE, DRMAA2_UNSUPPORTED_OPERATION, DRMAA2_IMPLEMENTATION_SPECIFIC,
    DRMAA2_AUTHORIZATION, DRMAA2_LASTERROR
} drmaa2_error;

typedef enum drmaa2_jstate {
    DRMAA2_UNSET_JSTATE = -1, DRMAA2_UNDETERMINED, DRMAA2_QUEUED, DRMAA2_QUEUED_HELD, DRMAA2_RUNNING,
    DRMAA2_SUSPENDED, DRMAA2_REQUEUED, DRMAA2_REQUEUED_HELD, DRMAA2_DONE, DRMAA2_FAILED,
    DRMAA2_RUNNING_HELD
} drmaa2_jstate;

typedef enum drmaa2_event {
    DRMAA2_UNSET_EVENT = -1, DRMAA2_NEW_STATE, DRMAA2_MIGRATED, DRMAA2_ATTRIBUTE_CHANGE
} drmaa2_event;

typedef enum drmaa2_capability {
    DRMAA2_UNSET_CAPABILITY = -1, DRMAA2_ADVANCE_RESERVATION, DRMAA2_RESERVE_SLOTS, DRMAA2_CALLBACK,
    DRMAA2_BULK_JOBS_MAXPARALLEL, DRMAA2_JT_EMAIL, DRMAA2_JT_STAGING, DRMAA2_JT_DEADLINE,
    DRMAA2_JT_MAXSLOTS, DRMAA2_JT_ACCOUNTINGID, DRMAA2_RT_STARTNOW, DRMAA2_RT_DURATION,
    DRMAA2_RT_MACHINEOS, DRMAA2_RT_MACHINEARCH
} drmaa2_capability;

typedef enum drmaa2_os {
    DRMAA2_UNSET_OS = -1, DRMAA2_OTHER_OS, DRMAA2_AIX, DRMAA2_BSD, DRMAA2_LINUX, DRMAA2_HPUX, DRMAA2_IRIX,
    DRMAA2_MACOS, DRMAA2_SUNOS, DRMAA2_TRU64, DRMAA2_UNIXWARE, DRMAA2_WIN, DRMAA2_WINNT
} drmaa2_os;

typedef enum drmaa2_cpu {
    DRMAA2_UNSET_CPU = -1, DRMAA2_OTHER_CPU, DRMAA2_ALPHA, DRMAA2_ARM, DRMAA2_ARM64, DRMAA2_CELL,
    DRMAA2_PARISC, DRMAA2_PARISC64, DRMAA2_X86, DRMAA2_X64, DRMAA2_IA64, DRMAA2_MIPS, DRMAA2_MIPS64,
    DRMAA2_PPC, DRMAA2_PPC64, DRMAA2_SPARC, DRMAA2_SPARC64, DRMAA2_PPC64LE
} drmaa2_cpu;

typedef enum drmaa2_listtype {
    DRMAA2_UNSET_LISTTYPE = -1, DRMAA2_STRINGLIST, DRMAA2_JOBLIST, DRMAA2_QUEUEINFOLIST,
    DRMAA2_MACHINEINFOLIST, DRMAA2_SLOTINFOLIST, DRMAA2_RESERVATIONLIST
} drmaa2_listtype;

/* Strings and errors */

typedef char *drmaa2_string;

void drmaa2_string_free(drmaa2_string *string);
drmaa2_error drmaa2_lasterror(void);
drmaa2_string drmaa2_lasterror_text(void);

/* Lists and dictionaries. The callback frees an entry that leaves. A string list or a dictionary
 * without one keeps copies, so its caller may give it literals or buffers. */

typedef struct drmaa2_list_s *drmaa2_list;
typedef drmaa2_list drmaa2_string_list, drmaa2_j_list, drmaa2_queueinfo_list, drmaa2_machineinfo_list,
    drmaa2_slotinfo_list, drmaa2_r_list;
typedef void (*drmaa2_list_entryfree)(void **value);

drmaa2_list drmaa2_list_create(drmaa2_listtype type, drmaa2_list_entryfree callback);
void drmaa2_list_free(drmaa2_list *list);
const void *drmaa2_list_get(drmaa2_list list, long position);
drmaa2_error drmaa2_list_add(drmaa2_list list, const void *value);
drmaa2_error drmaa2_list_del(drmaa2_list list, long position);
long drmaa2_list_size(drmaa2_list list);

void drmaa2_string_list_default_callback(void **value);
void drmaa2_j_list_default_callback(void **value);
void drmaa2_queueinfo_list_default_callback(void **value);
void drmaa2_machineinfo_list_default_callback(void **value);
void drmaa2_slotinfo_list_default_callback(void **value);
void drmaa2_r_list_default_callback(void **value);

typedef struct drmaa2_dict_s *drmaa2_dict;
typedef void (*drmaa2_dict_entryfree)(char **key, char **value);

drmaa2_dict drmaa2_dict_create(drmaa2_dict_entryfree callback);
void drmaa2_dict_free(drmaa2_dict *dict);
drmaa2_string_list drmaa2_dict_list(drmaa2_dict dict);
drmaa2_bool drmaa2_dict_has(drmaa2_dict dict, const char *key);
const char *drmaa2_dict_get(drmaa2_dict dict, const char *key);
drmaa2_error drmaa2_dict_del(drmaa2_dict dict, const char *key);
drmaa2_error drmaa2_dict_set(drmaa2_dict dict, const char *key, const char *value);

void drmaa2_dict_default_callback(char **key, char **value);

/* Structures. Their strings must come from malloc by the time that they are freed. */

typedef struct {
    drmaa2_string remoteCommand;
    drmaa2_string_list args;
    drmaa2_bool submitAsHold, rerunnable;
    drmaa2_dict jobEnvironment;
    drmaa2_string workingDirectory, jobCategory;
    drmaa2_string_list email;
    drmaa2_bool emailOnStarted, emailOnTerminated;
    drmaa2_string jobName, inputPath, outputPath, errorPath;
    drmaa2_bool joinFiles;
    drmaa2_string reservationId, queueName;
    long long minSlots, maxSlots, priority;
    drmaa2_string_list candidateMachines;
    long long minPhysMemory;
    drmaa2_os machineOS;
    drmaa2_cpu machineArch;
    time_t startTime, deadlineTime;
    drmaa2_dict stageInFiles, stageOutFiles, resourceLimits;
    drmaa2_string accountingId;
    void *implementationSpecific;
} drmaa2_jtemplate_s, *drmaa2_jtemplate;

typedef struct {
    drmaa2_string jobId, jobName;
    int exitStatus;
    drmaa2_string terminatingSignal, annotation;
    drmaa2_jstate jobState;
    drmaa2_string jobSubState;
    drmaa2_string_list allocatedMachines;
    drmaa2_string submissionMachine, jobOwner;
    long long slots;
    drmaa2_string queueName;
    time_t wallclockTime;
    long long cpuTime;
    time_t submissionTime, dispatchTime, finishTime;
    void *implementationSpecific;
} drmaa2_jinfo_s, *drmaa2_jinfo;

typedef struct {
    drmaa2_string major, minor;
    void *implementationSpecific;
} drmaa2_version_s, *drmaa2_version;

typedef struct {
    drmaa2_string name;
    void *implementationSpecific;
} drmaa2_queueinfo_s, *drmaa2_queueinfo;

typedef struct {
    drmaa2_string name;
    drmaa2_bool available;
    long long sockets, coresPerSocket, threadsPerCore;
    float load;
    long long physMemory, virtMemory;
    drmaa2_cpu machineArch;
    drmaa2_version machineOSVersion;
    drmaa2_os machineOS;
    void *implementationSpecific;
} drmaa2_machineinfo_s, *drmaa2_machineinfo;

typedef struct {
    drmaa2_event event;
    drmaa2_string jobId, sessionName;
    drmaa2_jstate jobState;
    void *implementationSpecific;
} drmaa2_notification_s, *drmaa2_notification;

typedef struct {
    drmaa2_string machineName;
    long long slots;
    void *implementationSpecific;
} drmaa2_slotinfo_s, *drmaa2_slotinfo;

typedef struct {
    drmaa2_string reservationName;
    time_t startTime, endTime, duration;
    long long minSlots, maxSlots;
    drmaa2_string jobCategory;
    drmaa2_string_list usersACL, candidateMachines;
    long long minPhysMemory;
    drmaa2_os machineOS;
    drmaa2_cpu machineArch;
    void *implementationSpecific;
} drmaa2_rtemplate_s, *drmaa2_rtemplate;

typedef struct {
    drmaa2_string reservationId, reservationName;
    time_t reservedStartTime, reservedEndTime;
    drmaa2_string_list usersACL;
    long long reservedSlots;
    drmaa2_slotinfo_list reservedMachines;
    void *implementationSpecific;
} drmaa2_rinfo_s, *drmaa2_rinfo;

drmaa2_jtemplate drmaa2_jtemplate_create(void);
drmaa2_jinfo drmaa2_jinfo_create(void);
drmaa2_rtemplate drmaa2_rtemplate_create(void);
drmaa2_rinfo drmaa2_rinfo_create(void);

void drmaa2_jtemplate_free(drmaa2_jtemplate *jt);
void drmaa2_jinfo_free(drmaa2_jinfo *info);
void drmaa2_version_free(drmaa2_version *version);
void drmaa2_queueinfo_free(drmaa2_queueinfo *info);
void drmaa2_machineinfo_free(drmaa2_machineinfo *info);
void drmaa2_notification_free(drmaa2_notification *notification);
void drmaa2_slotinfo_free(drmaa2_slotinfo *info);
void drmaa2_rtemplate_free(drmaa2_rtemplate *rt);
void drmaa2_rinfo_free(drmaa2_rinfo *info);

/* The attributes that broker adds to each structure. An empty value unsets one. */

drmaa2_string_list drmaa2_jtemplate_impl_spec(void);
drmaa2_string_list drmaa2_jinfo_impl_spec(void);
drmaa2_string_list drmaa2_version_impl_spec(void);
drmaa2_string_list drmaa2_queueinfo_impl_spec(void);
drmaa2_string_list drmaa2_machineinfo_impl_spec(void);
drmaa2_string_list drmaa2_notification_impl_spec(void);
drmaa2_string_list drmaa2_rtemplate_impl_spec(void);
drmaa2_string_list drmaa2_rinfo_impl_spec(void);

drmaa2_string drmaa2_get_instance_value(const void *instance, const char *name);
drmaa2_string drmaa2_describe_attribute(const void *instance, const char *name);
drmaa2_error drmaa2_set_instance_value(void *instance, const char *name, const char *value);

/* Handles */

typedef struct drmaa2_jsession_s *drmaa2_jsession;
typedef struct drmaa2_msession_s *drmaa2_msession;
typedef struct drmaa2_rsession_s *drmaa2_rsession;
typedef struct drmaa2_j_s *drmaa2_j;
typedef struct drmaa2_jarray_s *drmaa2_jarray;
typedef struct drmaa2_r_s *drmaa2_r;

void drmaa2_jsession_free(drmaa2_jsession *js);
void drmaa2_msession_free(drmaa2_msession *ms);
void drmaa2_rsession_free(drmaa2_rsession *rs);
void drmaa2_j_free(drmaa2_j *job);
void drmaa2_jarray_free(drmaa2_jarray *array);
void drmaa2_r_free(drmaa2_r *reservation);

/* The session manager */

drmaa2_string drmaa2_get_drms_name(void);
drmaa2_version drmaa2_get_drms_version(void);
drmaa2_string drmaa2_get_drmaa_name(void);
drmaa2_version drmaa2_get_drmaa_version(void);
drmaa2_bool drmaa2_supports(drmaa2_capability capability);

drmaa2_jsession drmaa2_create_jsession(const char *name, const char *contact);
drmaa2_jsession drmaa2_open_jsession(const char *name);
drmaa2_error drmaa2_close_jsession(drmaa2_jsession js);
drmaa2_error drmaa2_destroy_jsession(const char *name);
drmaa2_string_list drmaa2_get_jsession_names(void);
drmaa2_msession drmaa2_open_msession(const char *name);
drmaa2_error drmaa2_close_msession(drmaa2_msession ms);

/* A library thread calls the callback, which must free the notification. NULL ends the calls. */
typedef void (*drmaa2_callback)(drmaa2_notification *notification);
drmaa2_error drmaa2_register_event_notification(drmaa2_callback callback);

/* Job sessions */

drmaa2_string drmaa2_jsession_get_contact(drmaa2_jsession js);
drmaa2_string drmaa2_jsession_get_session_name(drmaa2_jsession js);
drmaa2_string_list drmaa2_jsession_get_job_categories(drmaa2_jsession js);
drmaa2_j_list drmaa2_jsession_get_jobs(drmaa2_jsession js, drmaa2_jinfo filter);
drmaa2_jarray drmaa2_jsession_get_job_array(drmaa2_jsession js, const char *id);
drmaa2_j drmaa2_jsession_run_job(drmaa2_jsession js, drmaa2_jtemplate jt);
drmaa2_jarray drmaa2_jsession_run_bulk_jobs(drmaa2_jsession js, drmaa2_jtemplate jt, long long begin,
                                            long long end, long long step, long long max_parallel);
drmaa2_j drmaa2_jsession_wait_any_started(drmaa2_jsession js, drmaa2_j_list jobs, time_t timeout);
drmaa2_j drmaa2_jsession_wait_any_terminated(drmaa2_jsession js, drmaa2_j_list jobs, time_t timeout);
drmaa2_j_list drmaa2_jsession_wait_all_started(drmaa2_jsession js, drmaa2_j_list jobs, time_t timeout);
drmaa2_j_list drmaa2_jsession_wait_all_terminated(drmaa2_jsession js, drmaa2_j_list jobs, time_t timeout);

/* Jobs and arrays */

drmaa2_string drmaa2_j_get_id(drmaa2_j job);
drmaa2_string drmaa2_j_get_session_name(drmaa2_j job);
drmaa2_jtemplate drmaa2_j_get_jtemplate(drmaa2_j job);
drmaa2_jstate drmaa2_j_get_state(drmaa2_j job, drmaa2_string *substate);
drmaa2_jinfo drmaa2_j_get_info(drmaa2_j job);
drmaa2_error drmaa2_j_wait_started(drmaa2_j job, time_t timeout);
drmaa2_error drmaa2_j_wait_terminated(drmaa2_j job, time_t timeout);
drmaa2_error drmaa2_j_suspend(drmaa2_j job);
drmaa2_error drmaa2_j_resume(drmaa2_j job);
drmaa2_error drmaa2_j_hold(drmaa2_j job);
drmaa2_error drmaa2_j_release(drmaa2_j job);
drmaa2_error drmaa2_j_terminate(drmaa2_j job);
drmaa2_error drmaa2_j_reap(drmaa2_j job);

drmaa2_string drmaa2_jarray_get_id(drmaa2_jarray array);
drmaa2_string drmaa2_jarray_get_session_name(drmaa2_jarray array);
drmaa2_jtemplate drmaa2_jarray_get_jtemplate(drmaa2_jarray array);
drmaa2_j_list drmaa2_jarray_get_jobs(drmaa2_jarray array);
drmaa2_error drmaa2_jarray_suspend(drmaa2_jarray array);
drmaa2_error drmaa2_jarray_resume(drmaa2_jarray array);
drmaa2_error drmaa2_jarray_hold(drmaa2_jarray array);
drmaa2_error drmaa2_jarray_release(drmaa2_jarray array);
drmaa2_error drmaa2_jarray_terminate(drmaa2_jarray array);
drmaa2_error drmaa2_jarray_reap(drmaa2_jarray array);

/* Monitoring sessions. A NULL filter matches everything. */

drmaa2_j_list drmaa2_msession_get_all_jobs(drmaa2_msession ms, drmaa2_jinfo filter);
drmaa2_queueinfo_list drmaa2_msession_get_all_queues(drmaa2_msession ms, drmaa2_string_list names);
drmaa2_machineinfo_list drmaa2_msession_get_all_machines(drmaa2_msession ms, drmaa2_string_list names);

#include "drmaa2_optional.h"

#ifdef __cplusplus
}
#endif
#endif
