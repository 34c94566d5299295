#!/bin/sh
# by_hand.sh JOBS SPOOL SSH...: what a careful person writes. One tar up with the sbatch, polls, one tar down.
set -eu
jobs=$1 directory=$2/$$
shift 2
cat >job.sh <<'SCRIPT'
#!/bin/sh
index=${SLURM_ARRAY_TASK_ID:-1}
cp in.txt "out-$index.txt"
true >"ended-$index"
SCRIPT
array=
[ "$jobs" = 1 ] || array=--array=1-$jobs
tar cf - in.txt job.sh | "$@" "mkdir -p $directory && cd $directory && tar xf - && sbatch -Q $array -o %a.log job.sh"
until "$@" -n "set -- $directory/ended-*; [ -e \"\$1\" ] && [ \$# = $jobs ]"; do sleep 0.1; done
"$@" -n "cd $directory && tar cf - out-* *.log" | tar xf -
