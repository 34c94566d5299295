#!/bin/bash
# Start real batch systems behind sshd on loopback. For Debian 12, as root; see README.md.
#   tests/lab/up.sh [--install-only] [slurm] [slurm2] [sge] [condor] [centre]     (default: all)
# A system that is running is left alone. One that has lost a daemon is built afresh.
# shellcheck source-path=SCRIPTDIR
set -euo pipefail
here=$(dirname "$0")
source "$here/common.sh"
source "$here/slurm.sh"
source "$here/sge.sh"
source "$here/condor.sh"
source "$here/centre.sh"

set_up_login() {
    local key name
    need openssh-server openssh-client socat iproute2 procps
    mkdir -p /run/sshd
    # '*' is "no password". The default '!' is "locked", for which sshd without PAM refuses keys too.
    id "$ACCOUNT" >/dev/null 2>&1 || useradd -m -s /bin/bash -p '*' "$ACCOUNT"
    for key in "$LAB_DIR"/{id_ed25519,host_key}; do
        [ -f "$key" ] || ssh-keygen -q -t ed25519 -N '' -C lab -f "$key"
    done
    for name in "${SYSTEMS[@]}"; do
        echo "[127.0.0.1]:${SSH_PORT[$name]} $(<"$LAB_DIR/host_key.pub")"
    done | replace "$LAB_DIR/known_hosts"
    for name in "${SYSTEMS[@]}"; do
        cat <<EOF
Host $name
  HostName 127.0.0.1
  Port ${SSH_PORT[$name]}
  User $ACCOUNT
  IdentityFile $LAB_DIR/id_ed25519
  IdentitiesOnly yes
  BatchMode yes
  UserKnownHostsFile $LAB_DIR/known_hosts
EOF
    done | replace "$LAB_DIR/ssh_config"
}

# By rename, because running tests may be reading the file.
replace() { cat >"$1.new" && mv "$1.new" "$1"; }

bring_up() {
    if is_whole; then
        # A test that was killed may have left the controller frozen.
        kill -CONT "$(<"$dir/controller.pid")"
    else
        stop_system
        rm -rf --one-file-system "$dir"
        mkdir "$dir"
        "${system}_start"
        touch "$dir/ready"
    fi
    echo "$system is up: ssh -F $LAB_DIR/ssh_config $system"
}

install_only=
if [ "${1:-}" = --install-only ]; then
    install_only=1
    shift
fi
begin "$@"
set_up_login
starting=()
for name in "${chosen[@]}"; do
    select_system "$name"
    "${name}_install"
    [ -z "$install_only" ] || continue
    bring_up &
    starting+=($!)
done
status=0
for pid in "${starting[@]}"; do wait "$pid" || status=$?; done
exit "$status"
