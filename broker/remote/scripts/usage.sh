# shellcheck shell=sh disable=SC2154,SC2034
# These functions measure a job's memory and CPU time with builtins alone. The watcher samples, and the runner reads
# the cgroup's totals at the end. `spool_report.py` chooses among the figures.

# Only this allocation's own cgroups count, because a shared one would show other jobs' use and kills.
find_cgroups() {
    counters=/dev/null peak_file='' cpu_file=''
    while IFS=: read -r _ controllers cgroup; do
        case $cgroup in
            */job[_./]* | */jobid/* | *htcondor*/*slot* | */torque/* | */UGE/*) ;;
            */step_*) ;; # Slurm 26.05 names the job's level by its SLUID, which has no prefix.
            *) continue ;;
        esac
        cgroup=/sys/fs/cgroup${controllers:+/$controllers}$cgroup
        for file in "$cgroup/memory.events" "$cgroup/memory.oom_control"; do
            [ ! -r "$file" ] || counters=$file
        done
        [ "${broker_measure:-}" = cgroup ] || continue
        cgroup=${cgroup%/step_*} # The steps that `srun` starts are beside the script's own.
        for file in "$cgroup/memory.peak" "$cgroup/memory.max_usage_in_bytes"; do
            [ ! -r "$file" ] || peak_file=$file
        done
        [ -n "$controllers" ] || cpu_file=$cgroup/cpu.stat
        [ ! -r "$cgroup/cpuacct.usage" ] || cpu_file=$cgroup/cpuacct.usage
    done </proc/self/cgroup
}

count_memory_kills() {
    kills=0
    while read -r counter value; do
        [ "$counter" = oom_kill ] && kills=$value
    done <"$counters"
}

# read_cgroup_memory DIRECTORY sets `held` and `cached`, in bytes. Shared memory cannot be dropped, so it is held.
read_cgroup_memory() {
    held=0 cached=0 shared=0
    while read -r counter value; do
        case $counter in
            anon | total_rss) held=$value ;;
            file | total_cache) cached=$value ;;
            shmem | total_shmem) shared=$value ;;
        esac
    done <"$1/memory.stat"
    held=$((held + shared)) cached=$((cached - shared))
}

# Prints the lines of the exit record that tell what the job used.
print_usage() {
    [ "$broker_measure" != nothing ] || { echo 'unmeasured 1' && return; }
    if [ -e usage ] && read -r value <usage; then echo "sampled $value"; fi
    if [ -n "$cpu_file" ] && read -r value <"$cpu_file"; then echo "cgroup_cpu $value"; fi
    [ -n "$peak_file" ] && read -r peak <"$peak_file" || return 0
    read_cgroup_memory "${peak_file%/*}"
    # A file that the job has deleted is no longer cached, but it counts in the runner's input and output.
    moved=0
    while read -r counter value; do
        case $counter in read_bytes: | write_bytes:) moved=$((moved + value)) ;; esac
    done <"/proc/$$/io"
    echo "cgroup_memory $peak $((cached > moved ? cached : moved))"
}

# sample_job PID DIRECTORY [CGROUP] keeps the highest figures in the file `usage`: KiB, hundredths of a CPU second,
# and 1 if the job has processes that are not its descendants. The file is written only when one has grown by 2%.
sample_job() {
    eval "set -- \"\$1\" \"\$2\" \"\${3:-}\" \${usage_$worker:-}"
    [ "${4:-}" = "$2" ] || set -- "$1" "$2" "$3" "$2" 0 0 0 0
    memory=$5 elsewhere=$7 next_walk=$8 cpu=0 resident=0 processes=
    [ -e "/proc/$1/task/$1/children" ] || return
    sample_tree "$1"
    [ $((resident * 50)) -le $((memory * 51)) ] || [ "$now" -lt "$next_walk" ] || sample_shares
    [ -z "$3" ] || { read_cgroup_memory "$3" && memory=$((held / 1024 > memory ? held / 1024 : memory)); }
    cpu=$((cpu > $6 ? cpu : $6))
    if [ $((memory * 50 > $5 * 51 || cpu * 50 > $6 * 51 || elsewhere > $7)) = 1 ]; then
        echo "$memory $cpu $elsewhere" 1<>"$2/usage"
    else
        memory=$5 cpu=$6
    fi
    eval "usage_$worker=\"\$2 $memory $cpu $elsewhere $next_walk\""
}

# A parent is read before its children, so that a child which it reaps meanwhile is not counted twice.
sample_tree() {
    read -r line <"/proc/$1/stat" || return 0
    case ${line%) *} in
        *\(srun | *\(qrsh | *\(blaunch | *\(pbsdsh | *\(pbs_tmrsh | *\(aprun | *\(jsrun | *\(docker) elsewhere=1 ;;
    esac
    # shellcheck disable=SC2086 # The fields after the name are a letter and numbers.
    case $line in *\)\ [A-Za-z]\ *[0-9]) set -- "$1" ${line##*) } ;; *) return 0 ;; esac
    [ $# -ge 16 ] || return 0
    cpu=$((cpu + ${13} + ${14} + ${15} + ${16})) processes="$processes $1"
    while read -r counter value _; do
        case $counter in
            VmHWM:) memory=$((value > memory ? value : memory)) ;;
            VmRSS:) resident=$((resident + value)) && break ;;
        esac
    done <"/proc/$1/status"
    for thread in "/proc/$1/task/"*; do
        children=
        read -r children <"$thread/children"
        for child in $children; do sample_tree "$child"; done
    done
}

# Forked processes share pages, which a sum of resident sizes would count many times. To divide them the kernel walks
# the page tables, so a second passes for each GiB before the next walk.
sample_shares() {
    shares=0 next_walk=$((now + resident / 1048576))
    [ -e /proc/self/smaps_rollup ] || elsewhere=1 # Linux before 4.14 cannot divide them.
    for process in $processes; do
        while read -r counter value _; do
            [ "$counter" = Pss: ] && shares=$((shares + value)) && break
        done <"/proc/$process/smaps_rollup"
    done
    memory=$((shares > memory ? shares : memory))
}
