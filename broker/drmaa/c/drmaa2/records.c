#include "records.h"

#include <stdlib.h>

#define MEMBER(kind_, name_, ...) \
    {.name = #name_, .kind = kind_, .offset = offsetof(TYPE, name_), __VA_ARGS__}
#define OWN(name_, text) \
    {.name = #name_, .kind = EXTRA, .offset = offsetof(TYPE, implementationSpecific), .description = text}
#define NEEDED .needed = true
#define MEMBERS(...) .size = sizeof(TYPE), .members = (const struct member[]){__VA_ARGS__, {0}}

static void free_notification(void **value) { record_free(&notification_record, value); }

#define TYPE drmaa2_jtemplate_s
const struct record jtemplate_record = {MEMBERS(
    MEMBER(TEXT, remoteCommand), MEMBER(TEXTS, args), MEMBER(FLAG, submitAsHold), MEMBER(FLAG, rerunnable),
    MEMBER(DICTIONARY, jobEnvironment), MEMBER(TEXT, workingDirectory), MEMBER(TEXT, jobCategory),
    MEMBER(TEXTS, email), MEMBER(FLAG, emailOnStarted), MEMBER(FLAG, emailOnTerminated),
    MEMBER(TEXT, jobName), MEMBER(TEXT, inputPath), MEMBER(TEXT, outputPath), MEMBER(TEXT, errorPath),
    MEMBER(FLAG, joinFiles), MEMBER(TEXT, reservationId), MEMBER(TEXT, queueName), MEMBER(NUMBER, minSlots),
    MEMBER(NUMBER, maxSlots), MEMBER(PRIORITY, priority), MEMBER(TEXTS, candidateMachines),
    MEMBER(NUMBER, minPhysMemory), MEMBER(INTEGER, machineOS), MEMBER(INTEGER, machineArch),
    MEMBER(TIME, startTime), MEMBER(TIME, deadlineTime), MEMBER(DICTIONARY, stageInFiles),
    MEMBER(DICTIONARY, stageOutFiles), MEMBER(DICTIONARY, resourceLimits), MEMBER(TEXT, accountingId),
    OWN(nativeSpecification, "Options of `broker submit`, or of a scheduler, as in DRMAA 1"))};
#undef TYPE

#define TYPE drmaa2_jinfo_s
const struct record jinfo_record = {MEMBERS(
    MEMBER(TEXT, jobId), MEMBER(TEXT, jobName), MEMBER(INTEGER, exitStatus), MEMBER(TEXT, terminatingSignal),
    MEMBER(TEXT, annotation), MEMBER(INTEGER, jobState), MEMBER(TEXT, jobSubState),
    MEMBER(TEXTS, allocatedMachines), MEMBER(TEXT, submissionMachine), MEMBER(TEXT, jobOwner),
    MEMBER(NUMBER, slots), MEMBER(TEXT, queueName), MEMBER(TIME, wallclockTime), MEMBER(NUMBER, cpuTime),
    MEMBER(TIME, submissionTime), MEMBER(TIME, dispatchTime), MEMBER(TIME, finishTime),
    OWN(site, "The site that has the job"), OWN(nativeId, "The job's id in that site's scheduler"))};
#undef TYPE

#define TYPE drmaa2_version_s
const struct record version_record = {MEMBERS(MEMBER(TEXT, major), MEMBER(TEXT, minor))};
#undef TYPE

#define TYPE drmaa2_queueinfo_s
const struct record queueinfo_record = {
    MEMBERS(MEMBER(TEXT, name)), DRMAA2_QUEUEINFOLIST, drmaa2_queueinfo_list_default_callback};
#undef TYPE

#define TYPE drmaa2_machineinfo_s
const struct record machineinfo_record = {
    MEMBERS(MEMBER(TEXT, name), MEMBER(FLAG, available), MEMBER(NUMBER, sockets),
            MEMBER(NUMBER, coresPerSocket), MEMBER(NUMBER, threadsPerCore), MEMBER(REAL, load),
            MEMBER(NUMBER, physMemory), MEMBER(NUMBER, virtMemory), MEMBER(INTEGER, machineArch),
            MEMBER(RECORD, machineOSVersion, &version_record), MEMBER(INTEGER, machineOS)),
    DRMAA2_MACHINEINFOLIST, drmaa2_machineinfo_list_default_callback};
#undef TYPE

#define TYPE drmaa2_notification_s
const struct record notification_record = {
    MEMBERS(MEMBER(INTEGER, event), MEMBER(TEXT, jobId), MEMBER(TEXT, sessionName),
            MEMBER(INTEGER, jobState)),
    DRMAA2_JOBLIST, free_notification};
#undef TYPE

#define TYPE drmaa2_slotinfo_s
const struct record slotinfo_record = {MEMBERS(MEMBER(TEXT, machineName), MEMBER(NUMBER, slots))};
#undef TYPE

#define TYPE drmaa2_rtemplate_s
const struct record rtemplate_record = {MEMBERS(
    MEMBER(TEXT, reservationName), MEMBER(TIME, startTime), MEMBER(TIME, endTime), MEMBER(TIME, duration),
    MEMBER(NUMBER, minSlots), MEMBER(NUMBER, maxSlots), MEMBER(TEXT, jobCategory), MEMBER(TEXTS, usersACL),
    MEMBER(TEXTS, candidateMachines), MEMBER(NUMBER, minPhysMemory), MEMBER(INTEGER, machineOS),
    MEMBER(INTEGER, machineArch))};
#undef TYPE

#define TYPE drmaa2_rinfo_s
const struct record rinfo_record = {MEMBERS(
    MEMBER(TEXT, reservationId), MEMBER(TEXT, reservationName), MEMBER(TIME, reservedStartTime),
    MEMBER(TIME, reservedEndTime), MEMBER(TEXTS, usersACL), MEMBER(NUMBER, reservedSlots),
    MEMBER(RECORDS, reservedMachines, &slotinfo_record))};
#undef TYPE

#define TYPE struct drmaa2_j_s
const struct record j_record = {
    MEMBERS(MEMBER(TEXT, id, NEEDED), MEMBER(TEXT, session_name), MEMBER(TEXT, job_name)),
    DRMAA2_JOBLIST, drmaa2_j_list_default_callback};
#undef TYPE

#define TYPE struct drmaa2_jarray_s
const struct record jarray_record = {
    MEMBERS(MEMBER(TEXT, id, NEEDED), MEMBER(RECORDS, job_list, &j_record), MEMBER(TEXT, session_name))};
#undef TYPE

#define TYPE struct drmaa2_jsession_s
const struct record jsession_record = {MEMBERS(MEMBER(TEXT, contact), MEMBER(TEXT, name, NEEDED))};
#undef TYPE

#define TYPE news_s
const struct record news_record = {
    MEMBERS(MEMBER(NUMBER, sequence), MEMBER(RECORDS, notifications, &notification_record, NEEDED))};
#undef TYPE

long long unset_number(enum kind kind)
{
    return kind == FLAG       ? DRMAA2_UNSET_BOOL
           : kind == PRIORITY ? DRMAA2_UNSET_PRIORITY
           : kind == TIME     ? DRMAA2_UNSET_TIME
                              : DRMAA2_UNSET_NUM;
}

void *record_create(const struct record *record)
{
    void *instance = allocated(calloc(1, record->size));
    if (!instance || !remember_type(instance, record)) {
        free(instance);
        return NULL;
    }
    EACH_MEMBER(member, record) {
        void *slot = slot_of(instance, member);
        long long unset = unset_number(member->kind);
        if (member->kind == INTEGER) *(int *)slot = unset;
        if (member->kind == NUMBER || member->kind == PRIORITY) *(long long *)slot = unset;
        if (member->kind == TIME) *(time_t *)slot = unset;
        if (member->kind == REAL) *(float *)slot = unset;
    }
    return instance;
}

void value_free(const struct member *member, void *slot)
{
    if (member->kind == TEXT) drmaa2_string_free(slot);
    if (member->kind == TEXTS || member->kind == RECORDS) drmaa2_list_free(slot);
    if (member->kind == DICTIONARY || member->kind == EXTRA) drmaa2_dict_free(slot);
    if (member->kind == RECORD) record_free(member->record, slot);
}

void record_free(const struct record *record, void **instance)
{
    if (!instance || !*instance) return;
    EACH_MEMBER(member, record) value_free(member, slot_of(*instance, member));
    forget_type(*instance);
    free(*instance);
    *instance = NULL;
}

#define CREATE(name) \
    drmaa2_##name drmaa2_##name##_create(void) { return record_create(&name##_record); }
#define FREE(name) \
    void drmaa2_##name##_free(drmaa2_##name *it) { record_free(&name##_record, (void **)it); }
#define FREE_ENTRY(name) \
    void drmaa2_##name##_list_default_callback(void **it) { record_free(&name##_record, it); }

CREATE(jtemplate) CREATE(jinfo) CREATE(rtemplate) CREATE(rinfo)
FREE(jtemplate) FREE(jinfo) FREE(version) FREE(queueinfo) FREE(machineinfo) FREE(notification)
FREE(slotinfo) FREE(rtemplate) FREE(rinfo) FREE(j) FREE(jarray)
FREE_ENTRY(j) FREE_ENTRY(queueinfo) FREE_ENTRY(machineinfo) FREE_ENTRY(slotinfo)

#define LIMIT(name) const char *const DRMAA2_##name = #name;

LIMIT(CORE_FILE_SIZE) LIMIT(CPU_TIME) LIMIT(DATA_SIZE) LIMIT(FILE_SIZE) LIMIT(OPEN_FILES)
LIMIT(STACK_SIZE) LIMIT(VIRTUAL_MEMORY) LIMIT(WALLCLOCK_TIME)
