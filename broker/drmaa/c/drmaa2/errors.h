/* These functions record each thread's last error. */
#pragma once

#include <stdbool.h>

#include "drmaa2.h"

__attribute__((format(printf, 2, 3))) drmaa2_error fail(drmaa2_error error, const char *format, ...);
void succeed(void);

/* Each of these records the error when it gives false or NULL. */
bool given(const void *argument, const char *what);
void *allocated(void *memory);
char *copied(const char *text); /* A NULL text gives NULL, with no error. */
