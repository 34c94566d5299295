/* One int says how a job ended: it packs the exit code, the kind of ending, and an index into `signals`. */
#include <stdlib.h>
#include <string.h>

#include "internal.h"

enum { CODE = 0xff, EXITED = 0x100, SIGNALED = 0x200, ABORTED = 0x400, SIGNAL_SHIFT = 16 };

/* Signals are known by name, since a site's numbers need not be this machine's. */
static const char *const signals[] = {
    "SIGUNKNOWN", "SIGHUP",  "SIGINT",    "SIGQUIT", "SIGILL",   "SIGTRAP", "SIGABRT", "SIGBUS",
    "SIGFPE",     "SIGKILL", "SIGUSR1",   "SIGSEGV", "SIGUSR2",  "SIGPIPE", "SIGALRM", "SIGTERM",
    "SIGXCPU",    "SIGXFSZ", "SIGVTALRM", "SIGPROF", "SIGIO",    "SIGPWR",  "SIGSYS",  "SIGSTKFLT",
};
enum { SIGNAL_COUNT = sizeof signals / sizeof *signals };

int pack_status(const char *ending, const char *exit_code, const char *signal)
{
    if (!strcmp(ending, "exited"))
        return EXITED | (atoi(exit_code) & CODE);
    if (strcmp(ending, "signaled"))
        return strcmp(ending, "aborted") ? 0 : ABORTED;
    int at = SIGNAL_COUNT - 1;
    while (at && strcmp(signals[at], signal))
        at--;
    return SIGNALED | at << SIGNAL_SHIFT;
}

static int give(int *answer, int value, char *diagnosis, size_t diagnosis_size)
{
    REQUIRE(answer);
    *answer = value;
    return DRMAA_ERRNO_SUCCESS;
}

int drmaa_wifexited(int *exited, int stat, char *diagnosis, size_t diagnosis_size)
{
    return give(exited, !!(stat & EXITED), DIAGNOSIS);
}

/* Some programs look only at the exit status, so a job that did not exit must not give 0. */
int drmaa_wexitstatus(int *code, int stat, char *diagnosis, size_t diagnosis_size)
{
    return give(code, stat & EXITED ? stat & CODE : CODE, DIAGNOSIS);
}

int drmaa_wifsignaled(int *signaled, int stat, char *diagnosis, size_t diagnosis_size)
{
    return give(signaled, !!(stat & SIGNALED), DIAGNOSIS);
}

int drmaa_wifaborted(int *aborted, int stat, char *diagnosis, size_t diagnosis_size)
{
    return give(aborted, !!(stat & ABORTED), DIAGNOSIS);
}

/* The runner is a shell script, and a shell is not told of core dumps. */
int drmaa_wcoredump(int *dumped, int stat, char *diagnosis, size_t diagnosis_size)
{
    (void)stat;
    return give(dumped, 0, DIAGNOSIS);
}

int drmaa_wtermsig(char *name, size_t size, int stat, char *diagnosis, size_t diagnosis_size)
{
    REQUIRE(name);
    unsigned at = (unsigned)stat >> SIGNAL_SHIFT;
    copy_text(name, size, stat & SIGNALED && at < SIGNAL_COUNT ? signals[at] : "");
    return DRMAA_ERRNO_SUCCESS;
}
