#include "calls.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "../wire/call.h"

static void put_texts(buffer *to, drmaa2_list list, long per_item)
{
    if (list && list->type != DRMAA2_STRINGLIST)
        fail(DRMAA2_INVALID_ARGUMENT, "a list of strings has another type; use DRMAA2_STRINGLIST");
    long size = list && list->type == DRMAA2_STRINGLIST ? list->size : 0;
    buffer_put_number(to, size / per_item);
    for (long at = 0; at < size; at++) buffer_put(to, list->entries[at]);
}

static void put_ids(buffer *to, drmaa2_j_list jobs)
{
    if (!given(jobs, "list of jobs")) return;
    if (jobs->type != DRMAA2_JOBLIST) {
        fail(DRMAA2_INVALID_ARGUMENT, "the list of jobs is of another type; use DRMAA2_JOBLIST");
        return;
    }
    buffer_put_number(to, jobs->size);
    for (long at = 0; at < jobs->size; at++) buffer_put(to, ((drmaa2_j)jobs->entries[at])->id);
}

static long long number_at(const void *slot, enum kind kind)
{
    if (kind == FLAG) return *(const int *)slot != 0;
    if (kind == INTEGER) return *(const int *)slot;
    return kind == TIME ? *(const time_t *)slot : *(const long long *)slot;
}

static bool is_set(const void *instance, const struct member *member)
{
    const void *slot = slot_of(instance, member);
    if (member->kind == EXTRA) return extra_value(instance, member);
    return member->kind >= TEXT ? *(void *const *)slot != NULL
                                : number_at(slot, member->kind) != unset_number(member->kind);
}

/* Only templates and filters are sent, and they have neither reals nor records within. */
static void put_record(buffer *to, const struct record *record, const void *instance)
{
    long count = 0;
    EACH_MEMBER(member, record) count += instance && is_set(instance, member);
    buffer_put_number(to, count);
    EACH_MEMBER(member, record) {
        if (!instance || !is_set(instance, member)) continue;
        void *slot = slot_of(instance, member);
        buffer_put(to, member->name);
        switch (member->kind) {
        case TEXT: buffer_put(to, *(char **)slot); break;
        case EXTRA: buffer_put(to, extra_value(instance, member)); break;
        case TEXTS: put_texts(to, *(drmaa2_list *)slot, 1); break;
        case DICTIONARY: put_texts(to, (*(drmaa2_dict *)slot)->texts, 2); break;
        default: buffer_put_number(to, number_at(slot, member->kind));
        }
    }
}

static void put_argument(call *it, char letter, va_list *arguments)
{
    buffer *to = &it->request;
    void *pointer = letter == 'n' || letter == 'c' ? NULL : va_arg(*arguments, void *);
    switch (letter) {
    case 'n': buffer_put_number(to, va_arg(*arguments, long long)); break;
    case 'c': call_put_context(it); break;
    case 's': buffer_put(to, given(pointer, "id") ? pointer : ""); break;
    case 'S': put_texts(to, pointer, 1); break;
    case 'J': put_ids(to, pointer); break;
    case 'T': put_record(to, &jtemplate_record, given(pointer, "job template") ? pointer : NULL); break;
    case 'F': put_record(to, &jinfo_record, pointer); break;
    }
}

static const char *take(buffer *from)
{
    const char *field = buffer_take(from);
    if (!field) fail(DRMAA2_INTERNAL, "the daemon's reply is too short; build this library anew");
    return field ? field : "";
}

/* Wire names are in lower case without underscores. Case is folded by hand, to ignore the locale. */
static bool is_named(const char *name, const char *on_wire)
{
    for (; *name; name++)
        if (*name != '_' && (*name | 0x20) != *on_wire++) return false;
    return !*on_wire;
}

static void take_value(buffer *from, const struct member *type, void *slot);

static void *take_record(buffer *from, const struct record *record)
{
    void *instance = record_create(record);
    for (long count = atol(take(from)); count > 0 && !drmaa2_lasterror(); count--) {
        const char *name = take(from);
        const struct member *member = record->members;
        while (member->name && !is_named(member->name, name)) member++;
        if (!member->name)
            fail(DRMAA2_INTERNAL, "the daemon's reply has an unknown '%s'; build this library anew", name);
        else if (member->kind >= TEXT && is_set(instance, member))
            fail(DRMAA2_INTERNAL, "the daemon's reply has '%s' twice; build this library anew", name);
        else if (member->kind == EXTRA)
            drmaa2_set_instance_value(instance, member->name, take(from));
        else
            take_value(from, member, slot_of(instance, member));
    }
    EACH_MEMBER(member, record)
        if (member->needed && !drmaa2_lasterror() && !is_set(instance, member))
            fail(DRMAA2_INTERNAL, "the daemon's reply lacks '%s'; build this library anew", member->name);
    return instance;
}

static drmaa2_list take_list(buffer *from, const struct record *record)
{
    drmaa2_list list = record ? drmaa2_list_create(record->list_type, record->free_entry)
                              : drmaa2_list_create(DRMAA2_STRINGLIST, NULL);
    for (long count = atol(take(from)); count > 0 && !drmaa2_lasterror(); count--) {
        void *entry = record ? take_record(from, record) : (void *)take(from);
        if (entry && drmaa2_list_add(list, entry) && record) record_free(record, &entry);
    }
    return list;
}

static drmaa2_dict take_dictionary(buffer *from)
{
    drmaa2_dict dict = drmaa2_dict_create(NULL);
    for (long count = atol(take(from)); count > 0 && !drmaa2_lasterror(); count--) {
        const char *key = take(from);
        drmaa2_dict_set(dict, key, take(from));
    }
    return dict;
}

static void take_value(buffer *from, const struct member *type, void *slot)
{
    switch (type->kind) {
    case FLAG: case INTEGER: *(int *)slot = atoi(take(from)); break;
    case NUMBER: case PRIORITY: *(long long *)slot = atoll(take(from)); break;
    case TIME: *(time_t *)slot = atoll(take(from)); break;
    case REAL: *(float *)slot = strtof(take(from), NULL); break;
    case TEXT: case EXTRA: *(char **)slot = copied(take(from)); break;
    case TEXTS: case RECORDS: *(drmaa2_list *)slot = take_list(from, type->record); break;
    case DICTIONARY: *(drmaa2_dict *)slot = take_dictionary(from); break;
    case RECORD: *(void **)slot = take_record(from, type->record); break;
    }
}

drmaa2_error ask(const struct target *target, const struct member *type, void *result, const char *name,
                 const char *format, ...)
{
    if (!target) return drmaa2_lasterror();
    succeed();
    call it;
    call_begin(&it, &target->place, target->session ? target->session : "");
    it.once = target->once;
    va_list arguments;
    va_start(arguments, format);
    for (; *format; format++) put_argument(&it, *format, &arguments);
    va_end(arguments);

    char route[64];
    snprintf(route, sizeof route, "drmaa2/%s", name);
    int status = drmaa2_lasterror() ? 0 : call_send(&it, route);
    if (status < 0) status = status == CALL_NO_MEMORY ? DRMAA2_OUT_OF_RESOURCE : DRMAA2_DRM_COMMUNICATION;
    if (status) fail(status, "%s", it.diagnosis);
    if (type && !drmaa2_lasterror()) {
        take_value(&it.reply, type, result);
        if (drmaa2_lasterror()) value_free(type, result);
    }
    call_end(&it);
    return drmaa2_lasterror();
}
