/* The rest of the library reads lists and dictionaries through these structures. */
#pragma once

#include "errors.h"

struct drmaa2_list_s {
    drmaa2_listtype type;
    drmaa2_list_entryfree free_entry;
    bool copies;
    long size, capacity;
    void **entries;
};

struct drmaa2_dict_s {
    drmaa2_dict_entryfree free_entry;
    drmaa2_list texts; /* Each key is followed by its value. */
};
