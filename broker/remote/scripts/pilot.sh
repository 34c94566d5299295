# shellcheck shell=sh disable=SC2154,SC2034
# Packing: workers side by side, each taking one attempt after another from the bundles offered to this pool.
# The runner's first lines also set broker_workers, broker_gpus (of one job) and broker_last_start (seconds).

run_many() {
    home=$PWD
    hint "$broker_token.$broker_slot" start
    read_clock
    last_start=$((${clock%.*} + broker_last_start))
    worker=0 started=
    while [ $((worker += 1)) -le "$broker_workers" ]; do
        work &
        started="$started $!"
    done
    children=$started
    detach sh ../watcher.sh "$$" "$broker_walltime"
    watcher=$!
    for child in $children; do
        while kill -0 "$child"; do wait "$child"; done
    done
    echo over >over
    hint "$broker_token.$broker_slot" over
}

may_start() {
    read_clock
    [ -z "$told" ] && [ -d "$home" ] && [ ! -e "$home/closing" ] && [ "${clock%.*}" -le "$last_start" ]
}

work() {
    packed=1 nonce=$nonce-$worker notices=$home/notices.$worker
    catch_signals
    take_own_gpus
    exhausted=
    while may_start; do
        before=$exhausted
        for offer in "${broker_dir%/*}"/*/"pool.$broker_pool"; do
            offer=${offer%/*}
            case "$exhausted " in *" ${offer##*/} "*) continue ;; esac
            work_through "$offer" && exhausted="$exhausted ${offer##*/}"
        done
        [ "$exhausted" != "$before" ] || nap
    done
}

work_through() {
    for ticket in "$1"/*/ticket.ready; do
        [ -e "$ticket" ] || continue
        may_start || return
        call_dibs "${ticket%/*}" && cd "${ticket%/*}" && claim && run_claimed
    done
    return 0
}

# Only saves the losers of a race the fork of a rename, with a file that is needed anyway. The claim alone decides.
call_dibs() {
    set -C
    true >"$1/host"
    status=$?
    set +C
    [ $status = 0 ] || [ ! -e "$1/host" ]
}

# The worker's own files are overwritten in place, and only their first lines are read.
run_claimed() {
    bundle=${PWD%/*} cpu_before=
    attempt=${bundle##*/}/${PWD##*/}
    times 1<>"$home/times.$worker" && { read -r _ && read -r cpu_before; } <"$home/times.$worker"
    begin_attempt "${attempt%/*}.${attempt#*/}"
    echo "$job $began $warn_before $warn_signal ../../$attempt" 1<>"$home/current.$worker"
    end_attempt "${attempt%/*}.${attempt#*/}"
    echo 1<>"$home/current.$worker"
}

take_own_gpus() {
    [ "$broker_gpus" -gt 0 ] || return 0
    first=$(((worker - 1) * broker_gpus + 1)) last=$((worker * broker_gpus))
    CUDA_VISIBLE_DEVICES=$(echo "${CUDA_VISIBLE_DEVICES:-$(awk -v n=$last 'BEGIN { while (i < n) printf "%d,", i++ }')}" |
        cut -d, -f "$first-$last")
    export CUDA_VISIBLE_DEVICES
}
