# shellcheck shell=bash
# What every system of the lab is built from. Each system keeps its files in $dir, and provides
# NAME_install and NAME_start.

# shellcheck source=../packages.sh
. "$(dirname "${BASH_SOURCE[0]}")/../packages.sh"

LAB_DIR=${LAB_DIR:-/var/tmp/broker-lab}
ACCOUNT=labuser
SYSTEMS=(slurm slurm2 sge condor centre)
declare -A SSH_PORT=([slurm]=2201 [sge]=2202 [condor]=2203 [slurm2]=2205 [centre]=2206)
PATH=$PATH:/usr/sbin:/sbin
system='' dir='' chosen=()

die() {
    echo "lab: $*" >&2
    exit 2
}

# begin [SYSTEM...]: check the arguments, set $chosen, and wait for any other up.sh or down.sh.
begin() {
    local name
    for name; do
        [[ " ${SYSTEMS[*]} " == *" $name "* ]] || die "unknown system '$name'; choose from ${SYSTEMS[*]}"
    done
    chosen=("$@")
    ((${#chosen[@]})) || chosen=("${SYSTEMS[@]}")
    ((EUID == 0)) || die "run this as root, on a throwaway machine"
    # The path goes unquoted into configuration files, and into socket names of at most 107 bytes.
    [[ $LAB_DIR =~ ^/[A-Za-z0-9_./-]{1,70}$ ]] || die "LAB_DIR must be a short absolute path without spaces"
    umask 022
    mkdir -p "$LAB_DIR"
    exec 9>"$LAB_DIR/lock"
    flock 9
}

select_system() { system=$1 dir=$LAB_DIR/$1; }

await() {
    local deadline=$((SECONDS + 180))
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || die "$system: timed out waiting for '$*'; see the logs in $dir"
        sleep 0.2
    done
}

# Pids are reused, so a process is known by the machine's boot and its own start time. A zombie has none.
birth() {
    local stat fields
    read -r stat 2>/dev/null <"/proc/$1/stat" || return 1
    read -ra fields <<<"${stat##*) }"
    [ "${fields[0]}" != Z ] && echo "$(</proc/sys/kernel/random/boot_id) ${fields[19]}"
}

# alive PID_FILE
alive() { [ -s "$1" ] && [ -s "${1%.pid}.birth" ] && [ "$(birth "$(<"$1")")" = "$(<"${1%.pid}.birth")" ]; }

# detach NAME COMMAND...: run a command that stays in the foreground. Daemons hand their environment
# on to jobs, so they get a clean one.
detach() {
    local base=$dir/$1
    shift
    printf '%s\0' "$@" >"$base.command"
    rm -f "$base.pid"
    # shellcheck disable=SC2016  # expanded by the inner shell
    env -i PATH=/usr/sbin:/usr/bin HOME=/root setsid -f sh -c 'cd /; echo $$ >"$0"; exec "$@"' "$base.pid" "$@" \
        </dev/null >>"$base.out" 2>&1 9>&-
    await test -s "$base.pid"
    birth "$(<"$base.pid")" >"$base.birth" || die "$system: $1 ended at once; see $base.out"
}

# remember_child NAME PARENT PROGRAM: keep track of a daemon that another one has started.
remember_child() {
    pgrep -o -P "$(<"$dir/$2.pid")" -x "$3" >"$dir/$1.pid" && birth "$(<"$dir/$1.pid")" >"$dir/$1.birth"
}

debian_mirror() {
    apt update >&2
    # shellcheck disable=SC2016  # apt expands the field itself
    apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p
}

# install_debian_13 ROOT MMDEBSTRAP_OPTION...: make a root file system, unless it is there.
install_debian_13() {
    [ ! -d "$1" ] || return 0
    need mmdebstrap
    rm -rf --one-file-system "$1.part"
    # Packages run their scripts here. The namespaces keep their mounts and processes off the machine.
    unshare --mount --propagation private --pid --fork --mount-proc --uts --ipc \
        mmdebstrap --variant=apt --dpkgopt=force-unsafe-io "${@:2}" trixie "$1.part" "$(debian_mirror)" \
        >"$1.log" 2>&1 || die "Debian 13 could not be installed; see $1.log"
    # These files are copies of the machine's.
    rm -f "$1.part"/etc/{resolv.conf,hostname,apt/sources.list} "$1.log"
    mv "$1.part" "$1"
}

# start_box SET_UP_SCRIPT [UNSHARE_OPTION...]
# A box is a private network with nothing but loopback, and a host name. Batch systems cannot all be told
# where to listen, so each lives in a box, and `$dir/enter COMMAND` runs a command there.
start_box() {
    # A second address, because getaddrinfo finds no IPv4 on a machine that has only 127.0.0.1.
    detach box unshare --net --uts "${@:2}" sh -ec "
        ip link set lo up; ip addr add 127.0.1.1/8 dev lo
        $1
        touch $dir/box.ready; exec sleep infinity"
    await test -e "$dir/box.ready"
    install /dev/stdin "$dir/enter" <<EOF
#!/bin/sh
set -a; . $dir/environment
exec $(command -v nsenter) -t $(<"$dir/box.pid") --net --uts ${*:2} "\$@"
EOF
}

# A box with the host name node1, for systems that insist on resolving theirs. [MORE_SET_UP]
start_named_box() {
    printf '127.0.0.1 localhost\n127.0.1.1 node1\n' >"$dir/hosts"
    start_box "hostname node1; mount --bind $dir/hosts /etc/hosts; ${1:-}" --mount
}

# set_environment NAME=VALUE...: for the system's daemons and logins.
set_environment() { printf '%s\n' "$@" >"$dir/environment"; }

inside() { "$dir/enter" "$@"; }

daemon() { detach "$1" "$dir/enter" "${@:2}"; }

remote() { ssh -n -F "$LAB_DIR/ssh_config" "$system" "$@"; }

start_sshd() {
    cat >"$dir/sshd_config" <<EOF
HostKey $LAB_DIR/host_key
AuthorizedKeysFile $LAB_DIR/id_ed25519.pub
StrictModes no
AllowUsers $ACCOUNT
UsePAM no
PasswordAuthentication no
KbdInteractiveAuthentication no
DisableForwarding yes
Subsystem sftp internal-sftp
SetEnv $(xargs <"$dir/environment")
EOF
    start_door -E "$dir/sshd.log" -f "$dir/sshd_config"
}

# start_door SSHD_OPTION...
# The box's one door: socat listens on the machine's loopback, and runs sshd inside for each connection.
start_door() {
    detach sshd socat "TCP4-LISTEN:${SSH_PORT[$system]},bind=127.0.0.1,reuseaddr,nodelay,fork,backlog=128" \
        "EXEC:$dir/enter /usr/sbin/sshd -i $*,nofork"
}

is_whole() {
    local file
    [ -e "$dir/ready" ] || return 1
    for file in "$dir"/*.pid; do alive "$file" || return 1; done
}

network_of() { stat -L -c %i "/proc/$1/ns/net" 2>/dev/null; }

# The system's daemons, and all else in its box: jobs and logins outlive the daemons that started them.
processes() {
    local file pid network
    for file in "$dir"/*.pid; do
        alive "$file" || continue
        pid=$(<"$file")
        echo "$pid"
        # Only a box's network may be swept, and the door stands outside it.
        [ "$file" != "$dir/sshd.pid" ] || continue
        network=$(network_of "$pid") && [ "$network" != "$(network_of self)" ] || continue
        # Not `pgrep --ns`: once $pid has ended, that matches every process whose network it cannot read.
        ps -A -o pid= -o netns= | awk -v network="$network" '$2 == network { print $1 }'
    done | sort -u
}

is_gone() { ! birth "$1"; }

# No state is kept for the next start, so nothing needs a gentle end.
stop_system() {
    local pid pids
    rm -f "$dir/ready"
    mapfile -t pids < <(processes)
    ((${#pids[@]})) || return 0
    # Stopped first, so that none starts a child between the listing and the kill.
    kill -STOP "${pids[@]}" 2>/dev/null || true
    mapfile -t pids < <(processes)
    kill -KILL "${pids[@]}" 2>/dev/null || true
    for pid in "${pids[@]}"; do await is_gone "$pid"; done
}
