/* Find the daemon, and start one. This follows broker/config/paths.py. */
#ifndef BROKER_DAEMON_H
#define BROKER_DAEMON_H

#include <limits.h>

#include "buffer.h"

/* The interpreter that built this library. */
extern const char broker_python[];

typedef struct {
    char directory[PATH_MAX]; /* that of the socket; empty if the path is too long */
    bool is_broker_home;
} daemon_place;

void daemon_locate(daemon_place *place);
/* A connected socket, or -1 and errno. */
int daemon_connect(const daemon_place *place);
/* Returns once a daemon answers or none could be started. `complaint` gets what the attempt printed. */
void daemon_start(const daemon_place *place, buffer *complaint);

void find_home(char home[PATH_MAX]);

#endif
