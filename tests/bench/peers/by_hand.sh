#!/bin/sh
# by_hand.sh JOBS staged|packed DIRECTORY SSH...: what a careful person writes. One tar up with the sbatch,
# polls, one tar down. Staged jobs are one array, and packed ones one allocation of the whole cluster.
set -eu
jobs=$1 kind=$2 directory=$3
shift 3
if [ "$kind" = packed ]; then
    options='-N4 -n32' ends=1 inputs=
    cat >job.sh <<SCRIPT
#!/bin/sh
seq $jobs | xargs -P32 -I@ sh -c 'sleep 0.1; echo @ >out-@.txt'
true >ended-1
SCRIPT
else
    options='' ends=$jobs inputs='in-*'
    [ "$jobs" = 1 ] || options=--array=1-$jobs
    cat >job.sh <<'SCRIPT'
#!/bin/sh
index=${SLURM_ARRAY_TASK_ID:-1}
cp "in-$index.txt" "out-$index.txt"
true >"ended-$index"
SCRIPT
fi
# shellcheck disable=SC2086 # A pattern, or nothing.
tar cf - $inputs job.sh | "$@" "mkdir -p $directory && cd $directory && tar xf - && sbatch -Q $options -o %a.log job.sh"
until "$@" -n "set -- $directory/ended-*; [ -e \"\$1\" ] && [ \$# = $ends ]"; do sleep 0.1; done
"$@" -n "cd $directory && tar cf - out-* *.log" | tar xf -
