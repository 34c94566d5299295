/* These functions find the daemon and start one, by the rules of broker/config/paths.py. */
#pragma once

#include <limits.h>

#include "buffer.h"

/* This is the path of the Python that built this library. */
extern const char broker_python[];

typedef struct {
    char directory[PATH_MAX]; /* The socket is in this directory, which is empty if the path is too long. */
    bool is_broker_home;
} daemon_place;

void daemon_locate(daemon_place *place);
/* This returns a connected socket, or -1 with errno set. */
int daemon_connect(const daemon_place *place);
/* This returns once a daemon answers or none could be started. `complaint` gets the error output. */
void daemon_start(const daemon_place *place, buffer *complaint);

void find_home(char home[PATH_MAX]);
