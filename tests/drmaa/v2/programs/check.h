/* What the test programs share. */
#include <drmaa2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) check((condition) != 0, #condition, __LINE__)
#define OK(call) CHECK((call) == DRMAA2_SUCCESS)
/* The call gives `value`, and leaves this error with a text. */
#define FAILS(call, value, error) CHECK(forget_error() && (call) == (value) && has_failed(DRMAA2_##error))
#define REFUSES(call, error) FAILS(call, DRMAA2_##error, error)

static inline void check(int holds, const char *what, int line)
{
    if (holds) return;
    fprintf(stderr, "line %d: %s (error %d: %s)\n", line, what, drmaa2_lasterror(), drmaa2_lasterror_text());
    exit(1);
}

static inline int forget_error(void)
{
    drmaa2_jinfo info = drmaa2_jinfo_create();
    drmaa2_get_instance_value(info, "site");
    drmaa2_jinfo_free(&info);
    return drmaa2_lasterror() == DRMAA2_SUCCESS;
}

static inline int has_failed(drmaa2_error error)
{
    drmaa2_string text = drmaa2_lasterror_text();
    int explained = text && *text;
    drmaa2_string_free(&text);
    return explained && drmaa2_lasterror() == error;
}

/* Frees the string. */
static inline int is(drmaa2_string text, const char *expected)
{
    int same = text && !strcmp(text, expected);
    drmaa2_string_free(&text);
    return same;
}

static inline drmaa2_jtemplate shell_job(const char *script)
{
    drmaa2_jtemplate jt = drmaa2_jtemplate_create();
    jt->remoteCommand = strdup("sh");
    jt->args = drmaa2_list_create(DRMAA2_STRINGLIST, DRMAA2_UNSET_CALLBACK);
    OK(drmaa2_list_add(jt->args, "-c"));
    OK(drmaa2_list_add(jt->args, script));
    return jt;
}
