/* Tables describe each structure's members, so that one routine can create, free, send or receive any. */
#pragma once

#include "containers.h"

/* Clients read these structures, and uge-drmaa2 allocates its own jobs, so a job can gain no member. */
struct drmaa2_j_s {
    char *id, *session_name, *job_name;
};
struct drmaa2_jarray_s {
    char *id;
    drmaa2_j_list job_list;
    char *session_name;
};
struct drmaa2_jsession_s {
    char *contact, *name;
    drmaa2_jsession next_open;
};
struct drmaa2_msession_s {
    char *name;
    _Atomic bool closed;
};

/* One call for notifications returns this. */
typedef struct {
    long long sequence;
    drmaa2_list notifications;
} news_s;

enum kind {
    FLAG, INTEGER, NUMBER, PRIORITY, TIME, REAL, TEXT, TEXTS, DICTIONARY, RECORD, RECORDS,
    EXTRA /* This is a text of broker's own, kept in a dictionary at implementationSpecific. */
};

struct member {
    const char *name;
    enum kind kind;
    size_t offset;
    const struct record *record; /* RECORD and RECORDS use this. */
    const char *description; /* EXTRA uses this. */
    bool needed; /* The library itself reads the member, so a reply must have it. */
};

struct record {
    size_t size;
    const struct member *members; /* The last member has no name. */
    drmaa2_listtype list_type;
    drmaa2_list_entryfree free_entry;
};

extern const struct record jtemplate_record, jinfo_record, version_record, queueinfo_record,
    machineinfo_record, notification_record, slotinfo_record, rtemplate_record, rinfo_record, j_record,
    jarray_record, jsession_record, news_record;

#define EACH_MEMBER(member, record) \
    for (const struct member *member = (record)->members; member->name; member++)

static inline void *slot_of(const void *instance, const struct member *member) {
    return (char *)instance + member->offset;
}

void *record_create(const struct record *record);
void record_free(const struct record *record, void **instance);
void value_free(const struct member *member, void *slot);
long long unset_number(enum kind kind);

/* extras.c must know which structures this library made, and of which type. */
bool remember_type(const void *instance, const struct record *record);
void forget_type(const void *instance);
const char *extra_value(const void *instance, const struct member *member); /* An unset value gives NULL. */
