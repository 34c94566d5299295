#!/bin/bash
# Start a daemon that was killed again, with the state that it left.
#   tests/lab/revive.sh SYSTEM controller|sshd
# shellcheck source-path=SCRIPTDIR
set -euo pipefail
source "$(dirname "$0")/common.sh"
source "$(dirname "$0")/condor.sh"
source "$(dirname "$0")/centre.sh"

(($# == 2)) || die "name a system, and controller or sshd"
select_system "$1"
[ -e "$dir/$2.pid" ] || die "$system has no $2; start it with up.sh"
if [ "$system $2" = 'condor controller' ]; then
    await condor_find_controller
elif [ "$system $2" = 'centre controller' ]; then
    alive "$dir/controller.pid" || centre_revive_controller
elif [ ! -e "$dir/$2.command" ]; then
    die "$system cannot revive its $2; start it afresh with up.sh"
elif ! alive "$dir/$2.pid"; then
    mapfile -d '' command <"$dir/$2.command"
    detach "$2" "${command[@]}"
fi
