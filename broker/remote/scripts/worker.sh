# shellcheck shell=sh disable=SC2154,SC2034
# worker.sh NUMBER NATIVE-ID WALLTIME POOL GPUS LAST-START runs in a pilot's directory. It takes one attempt after
# another from the bundles that are offered to the pilot's pool.
worker=$1 broker_id=$2 broker_walltime=$3 broker_pool=$4 broker_gpus=$5 last_start=$6
broker_home=$PWD broker_dir=${PWD%/*} broker_measure=processes
broker_token=${broker_dir##*/}

work() {
    prepare
    packed=1 nonce=$nonce-$worker notices=$broker_home/notices.$worker current=$broker_home/current.$worker
    true >"$notices" || notices=/dev/null
    echo >"$current"
    ! command -v setsid >/dev/null || in_foreground=1
    if read_pid && [ "$pid" = $$ ]; then can_read_pid=1; else can_read_pid=; fi
    take_own_gpus
    exhausted='' idle_scans=0
    while may_start; do
        before=$exhausted
        for upload in "${broker_dir%/*}"/b*; do
            case "$exhausted " in *" ${upload##*/} "*) continue ;; esac
            is_on_offer "$upload" && run_bundle "$upload" && exhausted="$exhausted ${upload##*/}"
        done
        if [ "$exhausted" = "$before" ]; then back_off; else idle_scans=0; fi
    done
    true >"$broker_home/ended.$worker"
}

may_start() {
    read_clock
    [ -z "$last_signal" ] && [ -d "$broker_home" ] && [ ! -e "$broker_home/closing" ] &&
        [ "${clock%.*}" -le "$last_start" ]
}

# An upload with a runner of its own is no bundle, so the file server need not be asked about it again.
is_on_offer() { [ ! -e "$1/run.sh" ] && revalidate "$1" && [ -e "$1/pool.$broker_pool" ]; }

# Every scan costs the file server, and a worker may idle for hours beside a busy one.
# The sleep is in the background, so that a signal does not have to wait for it.
back_off() {
    if [ $((idle_scans += 1)) -le 5 ]; then
        short_sleep
    else
        sleep $((idle_scans <= 10 ? 1 : 3)) &
        wait $!
    fi
}

# Every worker looks at every slot, so the paths are kept short.
run_bundle() {
    cd "$1" || return
    for slot in [0-9]*; do
        [ -e "$slot/ticket.ready" ] || continue
        may_start || return
        reserve_attempt "$slot" && cd "$1/$slot" && claim && run_claimed "${1##*/}" "$slot"
        cd "$1" || return
    done
    return 0
}

# This only saves the losers of a race from forking `mv`, with a file that is needed anyway. The claim decides.
reserve_attempt() {
    set -C
    true >"$1/host"
    status=$?
    set +C
    [ $status = 0 ] || [ ! -e "$1/host" ]
}

# run_claimed TOKEN SLOT overwrites the worker's own files in place, and only their first lines are read.
run_claimed() {
    cpu_before=
    times 1<>"$broker_home/times.$worker" && { read -r _ && read -r cpu_before; } <"$broker_home/times.$worker"
    begin_attempt "$1.$2"
    described="$began $warn_before $warn_signal ../../$1/$2"
    if [ -n "$in_foreground" ]; then run_in_foreground "$described"; else run_in_background "$described"; fi
    end_attempt "$1.$2"
    echo 1<>"$current"
}

# run_in_foreground DESCRIPTION. There the job keeps SIGINT and SIGQUIT without `env`, but has to announce itself.
run_in_foreground() {
    if [ -n "$broker_is_simple" ] && [ -n "$can_read_pid" ]; then
        run_simple_job "$1"
    else
        LC_ALL=C setsid "$job_shell" "$broker_dir/launch.sh" "$host" "$login_locale" "$current" "$1"
    fi 2>>"$notices"
    code=$?
    read -r job _ <"$current"
}

# run_in_background DESCRIPTION is for nodes without `setsid`.
run_in_background() {
    detach "$job_shell" "$broker_dir/launch.sh" "$host" "$login_locale"
    job=$!
    echo "$job $1" 1<>"$current"
    [ -z "$last_signal" ] || forward_signal "$last_signal"
    await_job
}

run_simple_job() {
    (
        read_pid || exit
        announce_job "$pid" "$current" "$1"
        become_job setsid
    )
}

# A subshell has no variable for its own pid. The result is wrong in mksh, and with the /proc of another namespace.
read_pid() { cd -P /proc/self && pid=${PWD##*/} && cd "$OLDPWD" || return; }

take_own_gpus() {
    [ "$broker_gpus" -gt 0 ] || return 0
    first=$(((worker - 1) * broker_gpus + 1)) last=$((worker * broker_gpus))
    CUDA_VISIBLE_DEVICES=$(echo "${CUDA_VISIBLE_DEVICES:-$(awk -v n=$last 'BEGIN { while (i < n) printf "%d,", i++ }')}" |
        cut -d, -f "$first-$last")
    export CUDA_VISIBLE_DEVICES
}

# shellcheck source=/dev/null
. ../common.sh && . ../usage.sh && . ../attempt.sh && work
