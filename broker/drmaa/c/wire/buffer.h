/* Bytes that grow, and the NUL-terminated fields that calls are made of. */
#ifndef BROKER_BUFFER_H
#define BROKER_BUFFER_H

#include <stdbool.h>
#include <stddef.h>

/* Starts as {0}. Once memory has run out it stays `failed`, so callers check only at the end.
 * A NUL follows the last byte, so `data` is also a string unless it is NULL. */
typedef struct {
    char *data;
    size_t size, capacity;
    size_t read; /* how far buffer_take has got */
    bool failed;
} buffer;

void buffer_append(buffer *to, const void *bytes, size_t size);
void buffer_append_text(buffer *to, const char *text);
void buffer_free(buffer *it);

void buffer_put(buffer *to, const char *field);
void buffer_put_number(buffer *to, long long number);
/* Their count, then the fields. `fields` ends in NULL, or is NULL. */
void buffer_put_list(buffer *to, const char *const *fields);

/* The next field, or NULL after the last. It lasts as long as the buffer. */
const char *buffer_take(buffer *from);
size_t buffer_fields_left(const buffer *in);

/* As much of `text` as fits. A NULL or empty destination is left alone. */
void copy_text(char *to, size_t size, const char *text);

#endif
