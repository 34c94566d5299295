/* One implementation serves the standard's three kinds of list. */
#include <stdlib.h>

#include "internal.h"

void *list_from(buffer *fields)
{
    list *it = fields->failed ? NULL : malloc(sizeof *it);
    if (it) {
        *it = (list){*fields, buffer_fields_left(fields)};
        *fields = (buffer){0};
    }
    return it;
}

static int next_of(list *it, char *entry, size_t size)
{
    if (!it)
        return DRMAA_ERRNO_INVALID_ARGUMENT;
    const char *field = buffer_take(&it->fields);
    if (!field)
        return DRMAA_ERRNO_NO_MORE_ELEMENTS;
    copy_text(entry, size, field);
    return DRMAA_ERRNO_SUCCESS;
}

static int count_of(const list *it, int *count)
{
    if (!it || !count)
        return DRMAA_ERRNO_INVALID_ARGUMENT;
    *count = (int)it->count;
    return DRMAA_ERRNO_SUCCESS;
}

static void release(list *it)
{
    if (it)
        buffer_free(&it->fields);
    free(it);
}

#define LIST_FUNCTIONS(singular) \
    int drmaa_get_next_##singular(drmaa_##singular##s_t *it, char *entry, size_t size) \
    { \
        return next_of((list *)it, entry, size); \
    } \
    int drmaa_get_num_##singular##s(drmaa_##singular##s_t *it, int *count) \
    { \
        return count_of((list *)it, count); \
    } \
    void drmaa_release_##singular##s(drmaa_##singular##s_t *it) \
    { \
        release((list *)it); \
    }

LIST_FUNCTIONS(attr_name)
LIST_FUNCTIONS(attr_value)
LIST_FUNCTIONS(job_id)
