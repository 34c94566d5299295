#include "containers.h"

#include <stdlib.h>
#include <string.h>

void drmaa2_string_list_default_callback(void **value) { drmaa2_string_free((char **)value); }

void drmaa2_dict_default_callback(char **key, char **value)
{
    drmaa2_string_free(key);
    drmaa2_string_free(value);
}

drmaa2_list drmaa2_list_create(drmaa2_listtype type, drmaa2_list_entryfree callback)
{
    if (type < DRMAA2_STRINGLIST || type > DRMAA2_RESERVATIONLIST) {
        fail(DRMAA2_INVALID_ARGUMENT, "%d is no type of list; see drmaa2_listtype", type);
        return NULL;
    }
    drmaa2_list list = allocated(calloc(1, sizeof *list));
    if (!list) return NULL;
    list->type = type;
    /* Strings are copied, because uge-drmaa2 frees those of a filter before it has used the list. */
    list->copies = type == DRMAA2_STRINGLIST && !callback;
    list->free_entry = list->copies ? drmaa2_string_list_default_callback : callback;
    return list;
}

void uge_drmaa2_list_free_root(drmaa2_list *list)
{
    if (list && *list && !(*list)->copies) (*list)->free_entry = NULL;
    drmaa2_list_free(list);
}

void drmaa2_list_free(drmaa2_list *list)
{
    if (!list || !*list) return;
    for (long at = 0; (*list)->free_entry && at < (*list)->size; at++)
        (*list)->free_entry(&(*list)->entries[at]);
    free((*list)->entries);
    free(*list);
    *list = NULL;
}

static bool has_position(drmaa2_list list, long position)
{
    if (!given(list, "list")) return false;
    if (position >= 0 && position < list->size) return true;
    fail(DRMAA2_INVALID_ARGUMENT, "a list of %ld has no position %ld; count from 0", list->size, position);
    return false;
}

static void *entry_for(drmaa2_list list, const void *value)
{
    if (!given(value, "value")) return NULL;
    return list->copies ? copied(value) : (void *)value;
}

static bool make_room(drmaa2_list list, long more)
{
    if (list->size + more <= list->capacity) return true;
    long capacity = 2 * (list->size + more);
    void **entries = allocated(reallocarray(list->entries, capacity, sizeof *entries));
    if (entries) list->entries = entries, list->capacity = capacity;
    return entries;
}

long drmaa2_list_size(drmaa2_list list) { return given(list, "list") ? list->size : -1; }

const void *drmaa2_list_get(drmaa2_list list, long position)
{
    return has_position(list, position) ? list->entries[position] : NULL;
}

drmaa2_error drmaa2_list_add(drmaa2_list list, const void *value)
{
    void *entry = given(list, "list") && make_room(list, 1) ? entry_for(list, value) : NULL;
    if (!entry) return drmaa2_lasterror();
    list->entries[list->size++] = entry;
    return DRMAA2_SUCCESS;
}

drmaa2_error uge_drmaa2_list_set(drmaa2_list list, long position, void *value)
{
    void *entry = has_position(list, position) ? entry_for(list, value) : NULL;
    if (!entry) return drmaa2_lasterror();
    if (list->free_entry && list->entries[position] != entry) list->free_entry(&list->entries[position]);
    list->entries[position] = entry;
    return DRMAA2_SUCCESS;
}

drmaa2_error drmaa2_list_del(drmaa2_list list, long position)
{
    if (!has_position(list, position)) return drmaa2_lasterror();
    void **entry = &list->entries[position];
    if (list->free_entry) list->free_entry(entry);
    memmove(entry, entry + 1, (--list->size - position) * sizeof *entry);
    return DRMAA2_SUCCESS;
}

drmaa2_dict drmaa2_dict_create(drmaa2_dict_entryfree callback)
{
    drmaa2_dict dict = allocated(calloc(1, sizeof *dict));
    if (!dict || !(dict->texts = drmaa2_list_create(DRMAA2_STRINGLIST, NULL))) {
        free(dict);
        return NULL;
    }
    dict->free_entry = callback ? callback : drmaa2_dict_default_callback;
    dict->texts->copies = !callback;
    dict->texts->free_entry = NULL;
    return dict;
}

static char **pair_at(drmaa2_dict dict, long position) { return (char **)&dict->texts->entries[position]; }

void drmaa2_dict_free(drmaa2_dict *dict)
{
    if (!dict || !*dict) return;
    for (long at = 0; at < (*dict)->texts->size; at += 2)
        (*dict)->free_entry(pair_at(*dict, at), pair_at(*dict, at) + 1);
    drmaa2_list_free(&(*dict)->texts);
    free(*dict);
    *dict = NULL;
}

static long position_of(drmaa2_dict dict, const char *key)
{
    if (!given(dict, "dictionary") || !given(key, "key")) return -1;
    for (long at = 0; at < dict->texts->size; at += 2)
        if (!strcmp(*pair_at(dict, at), key)) return at;
    return -1;
}

static long position_needed(drmaa2_dict dict, const char *key)
{
    long at = position_of(dict, key);
    if (at < 0 && dict && key) fail(DRMAA2_INVALID_ARGUMENT, "the dictionary has no key '%s'", key);
    return at;
}

drmaa2_bool drmaa2_dict_has(drmaa2_dict dict, const char *key) { return position_of(dict, key) >= 0; }

const char *drmaa2_dict_get(drmaa2_dict dict, const char *key)
{
    long at = position_needed(dict, key);
    return at < 0 ? NULL : pair_at(dict, at)[1];
}

drmaa2_string_list drmaa2_dict_list(drmaa2_dict dict)
{
    drmaa2_list keys = given(dict, "dictionary") ? drmaa2_list_create(DRMAA2_STRINGLIST, NULL) : NULL;
    for (long at = 0; keys && at < dict->texts->size; at += 2)
        if (drmaa2_list_add(keys, *pair_at(dict, at))) drmaa2_list_free(&keys);
    return keys;
}

drmaa2_error drmaa2_dict_del(drmaa2_dict dict, const char *key)
{
    long at = position_needed(dict, key);
    if (at < 0) return drmaa2_lasterror();
    dict->free_entry(pair_at(dict, at), pair_at(dict, at) + 1);
    drmaa2_list_del(dict->texts, at);
    return drmaa2_list_del(dict->texts, at);
}

drmaa2_error drmaa2_dict_set(drmaa2_dict dict, const char *key, const char *value)
{
    if (!given(dict, "dictionary") || !given(key, "key") || !given(value, "value") ||
        !make_room(dict->texts, 2))
        return drmaa2_lasterror();
    char *fresh[] = {entry_for(dict->texts, key), entry_for(dict->texts, value)};
    if (!fresh[0] || !fresh[1]) {
        dict->free_entry(&fresh[0], &fresh[1]);
        return drmaa2_lasterror();
    }
    long at = position_of(dict, key);
    char **pair = pair_at(dict, at < 0 ? dict->texts->size : at);
    if (at < 0) {
        dict->texts->size += 2;
    } else {
        for (int part = 0; part < 2; part++)
            /* The caller passed it again, so it is not freed. */
            if (pair[part] == fresh[part]) pair[part] = NULL;
        dict->free_entry(&pair[0], &pair[1]);
    }
    memcpy(pair, fresh, sizeof fresh);
    return DRMAA2_SUCCESS;
}
