# shellcheck shell=sh
# This is the site's end of a long-lived shell. It reads one request on each line, and frames each reply:
#
#     MARKER\n  stdout  MARKER status\n  stderr  MARKER\n
#
# Nothing here writes a file: the disk may be full. Descriptor 8 has the requests, 9 the replies.

# shellcheck disable=SC2034 # Requests spell their line ends with it.
broker_newline='
'

# `read` takes no byte past its line, so an upload can follow its request at once. A line
# that is cut off, or lacks the key, is never run: stray data ends the shell instead.
broker_serve() {
    broker_key=$1
    unset TMOUT
    cd 2>/dev/null || :
    exec 8<&0 9>&1 2>/dev/null # This is permanent: bash 5.2 crashes on closing a temporary copy of its script.
    echo "$broker_key"
    echo "$$$broker_key"
    while IFS= read -r broker_request; do
        case $broker_request in
            "$broker_key "*) eval "${broker_request#* }" ;;
            *) break ;;
        esac
        [ -z "${broker_prelude_marker:-}" ] || broker_end_prelude
    done
    exit
}

# Every request takes MARKER and SCRIPT.
broker_call() {
    echo "$1"
    broker_stderr=$(exec 2>&1 >&9 8<&- 9>&- && broker_script=$2 && set -- && eval "$broker_script")
    broker_status=$?
}

broker_reply() {
    printf '%s %s\n%s%s\n' "$1" "$broker_status" "$broker_stderr" "$1"
}

broker_run() {
    broker_call "$@" </dev/null
    broker_reply "$1"
}

# While the script runs, one more line of input kills it and this shell. A lost connection does not.
broker_run_watched() {
    (read -r _ <&8 && broker_kill_tree $$) >/dev/null 9>&- &
    broker_watcher=$!
    broker_call "$@" </dev/null
    kill -9 "$broker_watcher"
    wait "$broker_watcher"
    broker_reply "$1"
}

# The next $3 bytes are the script's input. What it leaves unread is drained.
broker_feed() {
    head -c "$3" | {
        broker_call "$@"
        cat >/dev/null
        broker_reply "$1"
    }
}

# All that follows is the script's input, which uses up this shell.
broker_feed_rest() {
    broker_call "$@"
    broker_reply "$1"
    exit
}

# Loads a login's environment into this shell itself. $2 is the number of seconds that a login may take.
broker_login() {
    echo "$1"
    broker_adopt_login "$1" "$2" >/dev/null
    broker_status=$? broker_stderr=''
    broker_reply "$1"
}

# The prelude runs in this shell itself, so that its settings last. All that it prints counts as stdout.
broker_prelude() {
    echo "$1"
    broker_prelude_marker=$1 broker_script=$2 broker_stderr='' broker_status=1
    set --
    {
        command -v source >/dev/null || eval 'source() { . "$@"; }'
        case $broker_script in *module* | *ml\ *) broker_find_modules ;; esac
        sh -n -c "$broker_script" && command eval "$broker_script" && :
        broker_status=$?
    } </dev/null 2>&1 9>&-
}

# This is separate from broker_prelude, because some errors cut that function short in the Korn shells.
broker_end_prelude() {
    set +eux
    cd || :
    broker_reply "$broker_prelude_marker"
    broker_prelude_marker=
}

# Kills process $1 and its descendants, but not its group, so that earlier calls' background work survives.
broker_kill_tree() {
    broker_family=$(ps -A -o pid= -o ppid= | awk -v root="$1" '
        { parent[$1] = $2 }
        END {
            for (pid in parent)
                for (up = parent[pid]; up in parent && up > 1; up = parent[up])
                    if (up == root) print pid
        }')
    # shellcheck disable=SC2086 # A new process does the killing, since the caller may be on the list.
    (kill -9 "$1" $broker_family)
    :
}
