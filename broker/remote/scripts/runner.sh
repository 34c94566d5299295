# shellcheck shell=sh disable=SC2154,SC2034
# The runner is one task of an allocation. It claims its slot's ticket, and runs that attempt or, as a pilot, many.
# The lines before these set broker_dir, broker_token, broker_slot, broker_id, broker_walltime, broker_measure and
# broker_pool. It always exits with 0, because Grid Engine acts on the codes 99 and 100.
RACE_WAIT=60

# A raced ticket is held until the daemon has chosen among the allocations that are ready.
await_choice() {
    true >waiting
    leave_hint "$broker_token.$broker_slot" ready
    read_clock
    until=$((${clock%.*} + RACE_WAIT))
    while [ -e ticket.held ] && [ -z "$last_signal" ] && [ "${clock%.*}" -lt $until ]; do
        short_sleep
        revalidate "$PWD"
        read_clock
    done
    # The daemon must not give up a job's place in another queue for a runner that has left.
    [ ! -e ticket.held ] || rm -f waiting
}

# A background command starts with SIGINT and SIGQUIT ignored, and GNU's env can undo that. The first task on a node
# finds out for the others.
find_signal_reset() {
    reset_signals='/usr/bin/env --default-signal'
    [ ! -e "../resets.$host" ] || return 0
    if LC_ALL=C $reset_signals; then true >"../resets.$host"; else reset_signals=; fi
}

# start_watcher [JOB...]
start_watcher() {
    detach sh ../watcher.sh "$$" "$broker_walltime" "$@"
    watcher=$!
}

run_one() {
    true >"$notices" || notices=/dev/null
    begin_attempt "$broker_token.$broker_slot"
    if [ -z "$broker_is_simple" ]; then
        # shellcheck disable=SC2086 # The variable holds no words, or two.
        detach $reset_signals "$job_shell" ../launch.sh "$host" "$login_locale"
    elif has_setsid; then
        become_job setsid "${reset_signals#* }" &
    else
        set -m
        become_job '' "${reset_signals#* }" &
    fi
    job=$!
    [ -z "$last_signal" ] || forward_signal "$last_signal"
    start_watcher "$job" "$began" "$warn_before" "$warn_signal" "../$broker_slot" "${peak_file%/*}"
    await_job
    end_attempt "$broker_token.$broker_slot"
}

# shellcheck source=/dev/null
main() {
    cd "$broker_dir/$broker_slot" && [ -r ../attempt.sh ] || return
    . ../common.sh && . ../usage.sh && . ../attempt.sh
    prepare
    find_signal_reset
    [ ! -e ticket.held ] || await_choice
    [ -z "$last_signal" ] && claim || return
    if [ -n "$broker_pool" ]; then . ../pilot.sh && run_pilot; else run_one; fi
    kill -KILL "$watcher" "-$watcher"
}

main </dev/null >/dev/null 2>&1
exit 0
