/* These are the attributes that broker adds. The API passes untyped pointers, so types are kept by address. */
#include <pthread.h>
#include <search.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "records.h"

struct typed {
    uintptr_t inverted; /* The address is inverted, so that a leak checker still sees a lost structure. */
    const struct record *record;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *made_here;

static int by_address(const void *left, const void *right)
{
    const struct typed *a = left, *b = right;
    return (a->inverted > b->inverted) - (a->inverted < b->inverted);
}

bool remember_type(const void *instance, const struct record *record)
{
    struct typed *entry = allocated(malloc(sizeof *entry));
    if (!entry) return false;
    entry->inverted = ~(uintptr_t)instance;
    pthread_mutex_lock(&lock);
    struct typed **node = allocated(tsearch(entry, &made_here, by_address));
    if (node) (*node)->record = record;
    if (!node || *node != entry) free(entry);
    pthread_mutex_unlock(&lock);
    return node;
}

static const struct record *look_up(const void *instance, bool forget)
{
    pthread_mutex_lock(&lock);
    struct typed **node = tfind(&(struct typed){.inverted = ~(uintptr_t)instance}, &made_here, by_address);
    struct typed *entry = node ? *node : NULL;
    const struct record *record = entry ? entry->record : NULL;
    if (entry && forget) {
        tdelete(entry, &made_here, by_address);
        free(entry);
    }
    pthread_mutex_unlock(&lock);
    return record;
}

void forget_type(const void *instance) { look_up(instance, true); }

static const struct member *extra_named(const void *instance, const char *name)
{
    if (!given(instance, "structure") || !given(name, "attribute's name")) return NULL;
    /* uge-drmaa2 allocates its own jinfo, so a structure that was not made here is taken for one. */
    const struct record *record = look_up(instance, false);
    EACH_MEMBER(member, record ? record : &jinfo_record)
        if (member->kind == EXTRA && !strcmp(member->name, name)) return member;
    fail(DRMAA2_INVALID_ARGUMENT, "this structure has no attribute '%s'; its *_impl_spec lists them", name);
    return NULL;
}

const char *extra_value(const void *instance, const struct member *member)
{
    drmaa2_dict extras = *(drmaa2_dict *)slot_of(instance, member);
    return extras && drmaa2_dict_has(extras, member->name) ? drmaa2_dict_get(extras, member->name) : NULL;
}

drmaa2_string drmaa2_get_instance_value(const void *instance, const char *name)
{
    succeed();
    const struct member *member = extra_named(instance, name);
    return member ? copied(extra_value(instance, member)) : NULL;
}

drmaa2_string drmaa2_describe_attribute(const void *instance, const char *name)
{
    const struct member *member = extra_named(instance, name);
    return member ? copied(member->description) : NULL;
}

drmaa2_error drmaa2_set_instance_value(void *instance, const char *name, const char *value)
{
    const struct member *member = extra_named(instance, name);
    if (!member) return drmaa2_lasterror();
    drmaa2_dict *extras = slot_of(instance, member);
    if (!value || !*value)
        return extra_value(instance, member) ? drmaa2_dict_del(*extras, name) : DRMAA2_SUCCESS;
    if (!*extras && !(*extras = drmaa2_dict_create(NULL))) return drmaa2_lasterror();
    return drmaa2_dict_set(*extras, name, value);
}

static drmaa2_string_list extra_names(const struct record *record)
{
    drmaa2_list names = drmaa2_list_create(DRMAA2_STRINGLIST, NULL);
    EACH_MEMBER(member, record)
        if (names && member->kind == EXTRA && drmaa2_list_add(names, member->name)) drmaa2_list_free(&names);
    return names;
}

#define NAMES(name) \
    drmaa2_string_list drmaa2_##name##_impl_spec(void) { return extra_names(&name##_record); }

NAMES(jtemplate) NAMES(jinfo) NAMES(version) NAMES(queueinfo) NAMES(machineinfo) NAMES(notification)
NAMES(rtemplate) NAMES(rinfo)

drmaa2_dict uge_vi_impl_spec_get(drmaa2_version version)
{
    return given(version, "version") ? drmaa2_dict_create(NULL) : NULL;
}
