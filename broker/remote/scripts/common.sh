# shellcheck shell=sh disable=SC2034
# The runner, its watcher, start.sh and the login shell share these functions.

# Sets `clock` to seconds since some fixed moment.
read_clock() {
    read -r clock _ </proc/uptime || clock=$(date +%s)
}

# A process that has only just been started may have no group yet.
signal_group() {
    kill "-$1" "-$2" || kill "-$1" "$2"
}

# announce_job PID CURRENT DESCRIPTION names a packed job to the pilot and the watcher. The job also gets a signal
# that the pilot has passed on before.
announce_job() {
    echo "$1 $3" 1<>"$2"
    [ ! -s "${2%/*}/signalled" ] || ! read -r broker_signal <"${2%/*}/signalled" || kill "-$broker_signal" "$1"
}

# NFS trusts an earlier look-up, even a failed one, for up to a minute. Opening a directory or file makes it ask
# the server again.
revalidate() {
    { true <"$1"; } 2>/dev/null
    return 0
}

exists() { [ -e "$1" ] || [ -L "$1" ]; }

# Sets `count` to the number of these paths that exist.
count_existing() {
    count=0
    for path; do
        exists "$path" && count=$((count + 1))
    done
}

# Sets broker_path to the absolute form of $1, or to the file $2 in it if it is a directory.
broker_resolve() {
    case $1 in
        /*) broker_path=$1 ;;
        \~ | \~/*) broker_path=$HOME${1#\~} ;;
        *) broker_path=$PWD/$1 ;;
    esac
    [ -n "$2" ] && [ -d "$broker_path" ] && broker_path=$broker_path/$2
    return 0
}
