#include "buffer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void buffer_append(buffer *to, const void *bytes, size_t size)
{
    if (to->failed)
        return;
    if (to->size + size >= to->capacity) {
        size_t capacity = 2 * (to->size + size) + 256;
        char *data = realloc(to->data, capacity);
        if (!data) {
            to->failed = true;
            return;
        }
        to->data = data;
        to->capacity = capacity;
    }
    if (size)
        memcpy(to->data + to->size, bytes, size);
    to->size += size;
    to->data[to->size] = '\0';
}

void buffer_append_text(buffer *to, const char *text)
{
    buffer_append(to, text, strlen(text));
}

void buffer_free(buffer *it)
{
    free(it->data);
    *it = (buffer){0};
}

void buffer_put(buffer *to, const char *field)
{
    buffer_append(to, field, strlen(field) + 1);
}

void buffer_put_number(buffer *to, long long number)
{
    char digits[24];
    snprintf(digits, sizeof digits, "%lld", number);
    buffer_put(to, digits);
}

void buffer_put_list(buffer *to, const char *const *fields)
{
    long long count = 0;
    while (fields && fields[count])
        count++;
    buffer_put_number(to, count);
    for (long long at = 0; at < count; at++)
        buffer_put(to, fields[at]);
}

const char *buffer_take(buffer *from)
{
    if (from->read >= from->size)
        return NULL;
    const char *field = from->data + from->read;
    from->read += strlen(field) + 1;
    return field;
}

size_t buffer_fields_left(const buffer *in)
{
    buffer reader = *in;
    size_t count = 0;
    while (buffer_take(&reader))
        count++;
    return count;
}

void copy_text(char *to, size_t size, const char *text)
{
    if (!to || !size)
        return;
    size_t length = strnlen(text, size - 1);
    memcpy(to, text, length);
    to[length] = '\0';
}
