# shellcheck shell=sh
# job.sh LEDGER SECONDS INPUT OUTPUT: every job of the run. The ledger lies outside the spool, where no fault reaches.
set -e
here=$PWD
echo "began $BROKER_JOB_ID $BROKER_SITE $here" >>"$1"
trap 'echo "ended $? $here" >>"$1"' EXIT
[ "$2" = 0 ] || sleep "$2"
{ echo "$4" && cat "$3"; } >"$4"
echo "wrote $4"
