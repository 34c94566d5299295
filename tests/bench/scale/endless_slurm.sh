#!/bin/sh
# Slurm's commands for a cluster larger than the lab's, whose jobs start but never end. It has $CPUS, and
# keeps its queue in $STATE. Each command is a link to this file. A file $STATE/nodes replaces its nodes.
set -eu
queue=$STATE/queue
known=$(wc -l <"$queue")

submit() {
    tasks=1
    for word; do
        case $word in --array=*) tasks=${word#*1-} ;; esac
    done
    cd "${word%/*}"
    token=${PWD##*/} number=$((known + 1)) task=0
    set --
    while [ $((task += 1)) -le "$tasks" ]; do
        id=${number}_$task
        [ "$tasks" != 1 ] || id=$number
        if [ $((known + task)) -le "$CPUS" ]; then
            echo "$id|RUNNING|batch|None|$token"
            true >"$task/ticket.by.$token.nonce.$id" && true >"../inbox/$token.$task.start"
            set -- "$@" "$task/ticket.ready"
        else
            echo "$id|PENDING|batch|Resources|$token"
        fi
    done >>"$queue"
    rm -f "$@"
    echo "$number"
}

case "${0##*/} $*" in
    sbatch*) submit "$@" ;;
    squeue*--me*) cat "$queue" ;;
    squeue*) sed -n 's/|PENDING|.*/|batch|1|Resources/p' "$queue" ;;
    *'show partition') echo 'PartitionName=batch Default=YES State=UP' ;;
    *'show config') echo 'MaxArraySize = 1001' ;;
    *'show node')
        echo >>"$STATE/surveys"
        [ ! -e "$STATE/nodes" ] || exec cat "$STATE/nodes"
        node=0
        while [ $((node * 50)) -lt "$CPUS" ]; do
            busy=$((known - node * 50)) node=$((node + 1))
            busy=$((busy < 0 ? 0 : busy > 50 ? 50 : busy))
            echo "NodeName=node$node CPUTot=50 CPUAlloc=$busy RealMemory=200000 State=MIXED Partitions=batch"
        done
        ;;
esac
