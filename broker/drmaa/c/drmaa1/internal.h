/* What the files of libdrmaa share. None of it is exported. */
#ifndef BROKER_DRMAA_INTERNAL_H
#define BROKER_DRMAA_INTERNAL_H

#include "../wire/call.h"
#include "drmaa.h"

/* Every public function names its last two parameters alike. */
#define DIAGNOSIS diagnosis, diagnosis_size
#define REQUIRE(pointer) \
    do { \
        if (!(pointer)) \
            return refuse(DRMAA_ERRNO_INVALID_ARGUMENT, "`" #pointer "` must not be NULL or 0", DIAGNOSIS); \
    } while (0)

typedef struct {
    buffer fields;
    size_t count;
} list;

/* session.c: a call within the open session. Without one, `send_in_session` refuses it. */
typedef struct {
    call wire;
    bool in_session;
} session_call;

buffer *begin_in_session(session_call *it);
/* Fails unless the reply has at least `results` fields. */
int send_in_session(session_call *it, const char *route, size_t results, char *diagnosis, size_t diagnosis_size);
/* Returns `number`. */
int end_in_session(session_call *it, int number);
int check_session(char *diagnosis, size_t diagnosis_size);

/* errors.c: returns `number`. A NULL text stands for that of drmaa_strerror. */
int refuse(int number, const char *text, char *diagnosis, size_t diagnosis_size);

/* lists.c: takes over the fields that are yet to be read. NULL if there is no memory. */
void *list_from(buffer *fields);

/* templates.c */
void put_template(buffer *request, const drmaa_job_template_t *jt);

/* status.c */
int pack_status(const char *ending, const char *exit_code, const char *signal);

#endif
