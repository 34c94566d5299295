# shellcheck shell=sh
# launch.sh HOST [=LC_ALL] [CURRENT DESCRIPTION] runs in the job's process group, and leads into the attempt's start.sh.
# A packed job names itself to the pilot and the watcher, since its worker learns its pid only when it has ended.
[ $# = 2 ] || echo "$$ $4" 1<>"$3"
if [ -n "$2" ]; then LC_ALL=${2#=}; else unset LC_ALL; fi
exec >>stdout 2>>stderr
if [ $# != 2 ] && [ -s "${3%/*}/signalled" ] && read -r broker_signal <"${3%/*}/signalled"; then
    kill "-$broker_signal" $$
fi
# shellcheck source=/dev/null
. ../start.sh
