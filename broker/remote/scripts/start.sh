# shellcheck shell=sh disable=SC2034
# These functions turn a shell into the job. `job.sh` supplies `start`, which calls them and ends in `broker_exec`.
# Names begin with broker_, since the job's variables and the site's set-up lines share this shell.

# broker_start HOST [setsid] [--default-signal]. The last two name what is still to be done for the job's process.
broker_start() {
    broker_attempt=$PWD broker_host=$1 broker_setsid=${2:-} broker_reset=${3:-} broker_first_path=$PATH
    trap 'printf "%s\n" "$broker_failure" >"$broker_attempt/failure"' EXIT
    start
}

# Should this shell exit before the job begins, the last step named is the one that failed.
broker_step() { broker_failure=$*; }

# `copied` is empty once the inputs are whole.
# shellcheck source=/dev/null
broker_get_inputs() {
    [ -e unpack ] || return 0
    echo 'not yet' >copied || { rm -f copied; exit 1; }
    . ../inputs.sh && broker_unpack && true >copied
}

# Prints one line for each of $1 tasks, $2 to a host. The hosts come on stdin.
broker_spread_tasks() {
    awk -v left="$1" -v each="$2" '!seen[$1]++ { for (n = 0; n < each && left-- > 0; n++) print $1 }'
}

broker_list_local_tasks() {
    broker_left=$1
    while [ $((broker_left -= 1)) -ge 0 ]; do echo "$broker_host"; done
}

# ulimit counts file sizes in blocks: of 1024 bytes in plain bash, of 512 everywhere else.
broker_limit_blocks() {
    case ${BASH_VERSION:+bash}:${POSIXLY_CORRECT:+posix} in
        bash:) ulimit "$1" $(($2 / 1024)) ;;
        *) ulimit "$1" $(($2 / 512)) ;;
    esac
}

# This shell has a login's variables, but not its functions.
broker_find_modules() {
    for broker_file in "${MODULESHOME:-/nonexistent}/init/sh" /etc/profile.d/*lmod.sh /etc/profile.d/*modules.sh; do
        # shellcheck source=/dev/null
        command -v module >/dev/null || { [ -r "$broker_file" ] && . "$broker_file"; }
    done
    return 0
}

# Executes the command with the functions that the login exported, such as `module`.
broker_exec() {
    case $1 in */*) [ -x "$1" ] || exec "$@" ;; esac # The shell's complaint is clearer than a helper's.
    broker_wants_env=$broker_reset
    [ -z "${BROKER_FUNCTION_1:-}" ] || broker_is_dash "$1" || broker_wants_env=1
    case $broker_wants_env:$1 in ?*:*=*) set -- nice -n 0 "$@" ;; esac # env would take this program for a variable.
    broker_count=0 broker_function=''
    while eval "broker_function=\${BROKER_FUNCTION_$((broker_count += 1)):-}" && [ -n "$broker_function" ]; do
        [ -z "$broker_wants_env" ] || set -- "$broker_function" "$@"
        unset "BROKER_FUNCTION_$broker_count"
    done
    # The job may have set a PATH without env.
    [ -z "$broker_wants_env" ] || set -- /usr/bin/env ${broker_reset:+"$broker_reset"} "$@"
    exec ${broker_setsid:+"$broker_setsid"} "$@"
}

# broker_is_dash PROGRAM tells whether the program would drop the functions again.
# shellcheck disable=SC3013 # Every sh in use has -ef.
broker_is_dash() { [ "$1" = sh ] && [ "$PATH" = "$broker_first_path" ] && [ /proc/self/exe -ef /bin/dash ]; }

# A runner that has read a simple job's `job.sh` wants only the functions.
# shellcheck source=/dev/null
[ -n "${broker_is_simple:-}" ] || { . ../common.sh && . ./job.sh && broker_start "$1"; }
