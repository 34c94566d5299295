# shellcheck shell=sh
# launch.sh HOST [=LC_ALL] [CURRENT DESCRIPTION] runs in the job's process group, and leads into the attempt's start.sh.
if [ -n "$2" ]; then LC_ALL=${2#=}; else unset LC_ALL; fi
# shellcheck source=/dev/null
[ $# = 2 ] || { . "${0%/*}/common.sh" && announce_job $$ "$3" "$4"; }
exec >>stdout 2>>stderr || exit
# shellcheck source=/dev/null
. ../start.sh
