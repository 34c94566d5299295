#include "internal.h"

static const char *const descriptions[] = {
    [DRMAA_ERRNO_SUCCESS] = "success",
    [DRMAA_ERRNO_INTERNAL_ERROR] = "the library met a fault of its own",
    [DRMAA_ERRNO_DRM_COMMUNICATION_FAILURE] = "the daemon cannot be reached",
    [DRMAA_ERRNO_AUTH_FAILURE] = "this user is not allowed to do that",
    [DRMAA_ERRNO_INVALID_ARGUMENT] = "an argument is not valid",
    [DRMAA_ERRNO_NO_ACTIVE_SESSION] = "no session is open; call drmaa_init first",
    [DRMAA_ERRNO_NO_MEMORY] = "there is no memory left",
    [DRMAA_ERRNO_INVALID_CONTACT_STRING] = "the contact string is not valid",
    [DRMAA_ERRNO_DEFAULT_CONTACT_STRING_ERROR] = "the default contact string cannot be used",
    [DRMAA_ERRNO_NO_DEFAULT_CONTACT_STRING_SELECTED] = "there is no default contact string",
    [DRMAA_ERRNO_DRMS_INIT_FAILED] = "no daemon could be started",
    [DRMAA_ERRNO_ALREADY_ACTIVE_SESSION] = "a session is open already; call drmaa_exit first",
    [DRMAA_ERRNO_DRMS_EXIT_ERROR] = "the session could not be closed",
    [DRMAA_ERRNO_INVALID_ATTRIBUTE_FORMAT] = "an attribute is not in its format",
    [DRMAA_ERRNO_INVALID_ATTRIBUTE_VALUE] = "an attribute cannot have that value",
    [DRMAA_ERRNO_CONFLICTING_ATTRIBUTE_VALUES] = "attributes contradict each other",
    [DRMAA_ERRNO_TRY_LATER] = "the daemon cannot serve now; try again later",
    [DRMAA_ERRNO_DENIED_BY_DRM] = "the job was refused, and would be again",
    [DRMAA_ERRNO_INVALID_JOB] = "there is no such job",
    [DRMAA_ERRNO_RESUME_INCONSISTENT_STATE] = "the job is not suspended",
    [DRMAA_ERRNO_SUSPEND_INCONSISTENT_STATE] = "the job is not running",
    [DRMAA_ERRNO_HOLD_INCONSISTENT_STATE] = "the job is not queued",
    [DRMAA_ERRNO_RELEASE_INCONSISTENT_STATE] = "the job is not held",
    [DRMAA_ERRNO_EXIT_TIMEOUT] = "the time ran out",
    [DRMAA_ERRNO_NO_RUSAGE] = "the job has ended, but how is not known",
    [DRMAA_ERRNO_NO_MORE_ELEMENTS] = "the list has no more entries",
};

const char *drmaa_strerror(int number)
{
    bool known = number >= 0 && number <= DRMAA_ERRNO_NO_MORE_ELEMENTS;
    return known ? descriptions[number] : "this is not a DRMAA error number";
}

int refuse(int number, const char *text, char *diagnosis, size_t diagnosis_size)
{
    copy_text(diagnosis, diagnosis_size, text ? text : drmaa_strerror(number));
    return number;
}
