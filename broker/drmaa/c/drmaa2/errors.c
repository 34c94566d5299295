#include "errors.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local drmaa2_error last_error;
static _Thread_local char last_text[1024];

drmaa2_error fail(drmaa2_error error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(last_text, sizeof last_text, format, arguments);
    va_end(arguments);
    /* Clients decode the text, so a cut must not leave half a character. */
    size_t at = strlen(last_text);
    if (at == sizeof last_text - 1)
        while (at && last_text[at - 1] & 0x80) last_text[--at] = '\0';
    return last_error = error;
}

void succeed(void) { last_error = DRMAA2_SUCCESS; }

bool given(const void *argument, const char *what)
{
    if (!argument) fail(DRMAA2_INVALID_ARGUMENT, "the %s is NULL; pass one", what);
    return argument;
}

void *allocated(void *memory)
{
    if (!memory) fail(DRMAA2_OUT_OF_RESOURCE, "this process is out of memory");
    return memory;
}

char *copied(const char *text) { return text ? allocated(strdup(text)) : NULL; }

drmaa2_error drmaa2_lasterror(void) { return last_error; }

drmaa2_string drmaa2_lasterror_text(void) { return last_error ? strdup(last_text) : NULL; }

void drmaa2_string_free(drmaa2_string *string)
{
    if (!string) return;
    free(*string);
    *string = NULL;
}
