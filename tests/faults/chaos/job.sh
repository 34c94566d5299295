# shellcheck shell=sh
# job.sh LEDGER SECONDS INPUT OUTPUT KIND: every job of the run. The ledger lies outside the spool, where no fault reaches.
set -e
here=$PWD
echo "began $BROKER_JOB_ID $BROKER_SITE $here" >>"$1"
trap 'echo "ended $? $here" >>"$1"' EXIT
[ "$2" = 0 ] || sleep "$2"
case $5 in
    environment) stamped=$(stamp "$4") && echo "$stamped" >"$4" && cat "$3" >>"$4" ;;
    *) echo "$4" >"$4" && cat "$3" >>"$4" ;;
esac || exit
case $5 in
    project) echo "$4" >>state.txt ;;
    publishing) mkdir published && cp "$4" published/input ;;
esac || exit
echo "wrote $4"
