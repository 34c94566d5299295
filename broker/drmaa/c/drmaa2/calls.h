/* These functions call the daemon, with arguments and results that the tables of records.h describe. */
#pragma once

#include "../wire/daemon.h"
#include "records.h"

#define ONE(name) (&(struct member){.kind = RECORD, .record = &name##_record})
#define MANY(name) (&(struct member){.kind = RECORDS, .record = &name##_record})
#define PLAIN(its_kind) (&(struct member){.kind = its_kind})

/* A target says which daemon a call goes to, and for which job session, if any. */
struct target {
    daemon_place place;
    const char *session;
    bool once; /* This is copied to the call's `once` (see call.h). */
};

/* `format` has a letter for each argument:
 *   s string, n long long, c the caller's directories and variables (takes no argument),
 *   S string list or NULL, J job list (its ids), T job template, F job info or NULL.
 * With a NULL `target`, the error that led to it stands. With a NULL `type`, no result is read. */
drmaa2_error ask(const struct target *target, const struct member *type, void *result, const char *name,
                 const char *format, ...);

/* FETCH is `ask` as an expression, whose value is the returned pointer or NULL. */
#define FETCH(target, type, ...) \
    ({ void *result_ = NULL; ask(target, type, &result_, __VA_ARGS__); result_; })

/* These fill `target` in and return it, or fail with NULL if the session is not open. */
struct target *to_manager(struct target *target, const char *session);
struct target *to_jsession(struct target *target, drmaa2_jsession js);
struct target *to_msession(struct target *target, drmaa2_msession ms);
/* NULL means any monitoring session. */
struct target *to_session_named(struct target *target, const char *name);
bool is_open(const char *name);

#define TO(what, which) to_##what(&(struct target){0}, which)
