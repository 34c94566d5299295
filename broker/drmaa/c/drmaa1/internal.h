/* The files of libdrmaa share these declarations. None of them is exported. */
#pragma once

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

/* A session_call is made within the open session. If none is open, `send_in_session` refuses it. */
typedef struct {
    call wire;
    bool in_session;
} session_call;

buffer *begin_in_session(session_call *it);
/* The call fails unless the reply has at least `results` fields. */
int send_in_session(session_call *it, const char *route, size_t results, char *diagnosis, size_t diagnosis_size);
/* This releases the call and returns `number`. */
int end_in_session(session_call *it, int number);
int check_session(char *diagnosis, size_t diagnosis_size);

/* This writes the diagnosis and returns `number`. A NULL text stands for that of drmaa_strerror. */
int refuse(int number, const char *text, char *diagnosis, size_t diagnosis_size);

/* The list takes over the unread fields. The result is NULL if memory runs out. */
void *list_from(buffer *fields);

void put_template(buffer *request, const drmaa_job_template_t *jt);

int pack_status(const char *ending, const char *exit_code, const char *signal);
