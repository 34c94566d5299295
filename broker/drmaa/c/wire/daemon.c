#include "daemon.h"

#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#define SOCKET_NAME "broker.sock"
#define SERVICE_DIRECTORY "/run/broker"

void find_home(char home[PATH_MAX])
{
    struct passwd entry, *found = NULL;
    char strings[16384];
    const char *path = getenv("HOME");
    if (!path || !*path) {
        getpwuid_r(geteuid(), &entry, strings, sizeof strings, &found);
        path = found ? found->pw_dir : "/";
    }
    copy_text(home, PATH_MAX, path);
}

static bool has_personal_config(void)
{
    const char *xdg = getenv("XDG_CONFIG_HOME");
    char home[PATH_MAX], path[2 * PATH_MAX];

    find_home(home);
    if (xdg && *xdg == '/')
        snprintf(path, sizeof path, "%s/broker/broker.toml", xdg);
    else
        snprintf(path, sizeof path, "%s/.config/broker/broker.toml", home);
    return !access(path, F_OK);
}

void daemon_locate(daemon_place *place)
{
    const char *chosen = getenv("BROKER_HOME"), *xdg = getenv("XDG_STATE_HOME");
    const char *separator = "", *rest = chosen;
    char base[PATH_MAX] = "";

    place->is_broker_home = chosen && *chosen;
    if (!place->is_broker_home && !access(SERVICE_DIRECTORY "/" SOCKET_NAME, F_OK) && !has_personal_config()) {
        rest = SERVICE_DIRECTORY;
    } else if (!place->is_broker_home && xdg && *xdg == '/') {
        copy_text(base, sizeof base, xdg);
        rest = "/broker";
    } else if (!place->is_broker_home) {
        find_home(base);
        rest = "/.local/state/broker";
    } else if (chosen[0] == '~' && (chosen[1] == '/' || !chosen[1])) {
        find_home(base);
        rest = chosen + 1;
    } else if (chosen[0] != '/' && getcwd(base, sizeof base)) {
        separator = "/";
    }
    if (snprintf(place->directory, PATH_MAX, "%s%s%s", base, separator, rest) >= PATH_MAX)
        place->directory[0] = '\0';
}

static void close_quietly(int descriptor)
{
    int error = errno;
    if (descriptor >= 0)
        close(descriptor);
    errno = error;
}

int daemon_connect(const daemon_place *place)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const int room = sizeof address.sun_path;
    int directory = -1, status = -1;

    if (!place->directory[0]) {
        errno = ENAMETOOLONG;
        return -1;
    }
    if (snprintf(address.sun_path, room, "%s/" SOCKET_NAME, place->directory) >= room) {
        if ((directory = open(place->directory, O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0)
            return -1;
        snprintf(address.sun_path, room, "/proc/self/fd/%d/" SOCKET_NAME, directory);
    }
    int peer = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    while (peer >= 0 && (status = connect(peer, (struct sockaddr *)&address, sizeof address)) && errno == EINTR)
        ;
    close_quietly(directory);
    if (status)
        close_quietly(peer);
    return status ? -1 : peer;
}

static bool sets(const char *variable, const char *name)
{
    return !strncmp(variable, name, strlen(name)) && variable[strlen(name)] == '=';
}

/* Copy the environment without the variables for the caller's own Python. The caller frees the array. */
static char **child_environment(char *broker_home)
{
    size_t count = 0, kept = 0;
    while (environ && environ[count])
        count++;
    char **variables = calloc(count + 2, sizeof *variables);
    for (size_t at = 0; variables && at < count; at++)
        if (!sets(environ[at], "PYTHONPATH") && !sets(environ[at], "PYTHONHOME") && !sets(environ[at], "BROKER_HOME"))
            variables[kept++] = environ[at];
    if (variables)
        variables[kept] = broker_home;
    return variables;
}

/* Return 0 or an errno. */
static int spawn(pid_t *child, const daemon_place *place, int errors)
{
    char *words[] = {(char *)broker_python, "-P", "-m", "broker", "socket", NULL};
    char broker_home[PATH_MAX + 16];
    posix_spawn_file_actions_t files;
    posix_spawnattr_t settings;
    sigset_t signals;

    snprintf(broker_home, sizeof broker_home, "BROKER_HOME=%s", place->directory);
    char **variables = child_environment(place->is_broker_home ? broker_home : NULL);
    if (!variables)
        return ENOMEM;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, errors, STDERR_FILENO);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    /* The daemon and its local jobs must not inherit signals that the calling program blocks or ignores. */
    posix_spawnattr_init(&settings);
    posix_spawnattr_setflags(&settings, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&settings, &signals);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(&settings, &signals);

    int error = posix_spawn(child, broker_python, &files, &settings, words, variables);
    posix_spawnattr_destroy(&settings);
    posix_spawn_file_actions_destroy(&files);
    free(variables);
    return error;
}

void daemon_start(const daemon_place *place, buffer *complaint)
{
    char chunk[PATH_MAX + 200];
    int ends[2] = {-1, -1};
    pid_t child = 0;

    int error = pipe2(ends, O_CLOEXEC) ? errno : spawn(&child, place, ends[1]);
    close_quietly(ends[1]);
    if (error) {
        errno = error;
        snprintf(chunk, sizeof chunk, "%s cannot be run (%m); build this library anew", broker_python);
        buffer_append_text(complaint, chunk);
    } else {
        for (ssize_t got; (got = read(ends[0], chunk, sizeof chunk)) > 0 || (got < 0 && errno == EINTR);)
            buffer_append(complaint, chunk, got > 0 ? (size_t)got : 0);
        /* The status is not used, because a program that reaps all children or ignores SIGCHLD loses it. */
        while (waitpid(child, NULL, 0) < 0 && errno == EINTR)
            ;
    }
    close_quietly(ends[0]);
}
