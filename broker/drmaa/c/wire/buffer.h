/* A buffer is a growing array of bytes, which can hold the NUL-terminated fields of a call. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* A buffer starts as {0}. Once memory has run out it stays `failed`, so callers check only at the end.
 * A NUL follows the last byte, so `data` is also a string unless it is NULL. */
typedef struct {
    char *data;
    size_t size, capacity;
    size_t read; /* buffer_take has read up to here. */
    bool failed;
} buffer;

void buffer_append(buffer *to, const void *bytes, size_t size);
void buffer_append_text(buffer *to, const char *text);
void buffer_free(buffer *it);

void buffer_put(buffer *to, const char *field);
void buffer_put_number(buffer *to, long long number);
/* This puts the count and then the fields. `fields` ends in NULL, or is NULL. */
void buffer_put_list(buffer *to, const char *const *fields);

/* This returns the next field, which lasts as long as the buffer, or NULL after the last. */
const char *buffer_take(buffer *from);
size_t buffer_fields_left(const buffer *in);

/* This copies as much of `text` as fits. A NULL or empty destination is left alone. */
void copy_text(char *to, size_t size, const char *text);
