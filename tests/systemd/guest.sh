#!/bin/bash
# A user-mode Linux guest in which systemd is the first process. It is made like the lab's nfs site.
#   guest.sh install          builds SYSTEMD_ROOT, a Debian 13 root, and the disk SYSTEMD_ROOT.image
#   guest.sh run DIRECTORY    runs a guest until this process is killed
# The guest writes its changes of the disk to DIRECTORY/changes, and sees DIRECTORY/files as /lab.
# DIRECTORY/connect reaches its sshd.
set -euo pipefail
# shellcheck source=../lab/common.sh
. "$(dirname "$0")/../lab/common.sh"

SYSTEMD_ROOT=${SYSTEMD_ROOT:-/opt/broker-lab-systemd}

# put PATH [MODE]: write a file of the image from stdin.
put() { install -D -m "${2:-644}" /dev/stdin "$SYSTEMD_ROOT$1"; }

install_root() {
    # The scripts of these packages talk to systemd, so they are only fetched here. The guest installs them.
    local later="systemd systemd-sysv dbus libpam-systemd dbus-user-session openssh-server cron polkitd"
    install_debian_13 "$SYSTEMD_ROOT" --include=user-mode-linux,mount,procps,iproute2,passwd,tini,python3-venv \
        --customize-hook="mkdir -p \"\$1/later/partial\" && APT_CONFIG=\$MMDEBSTRAP_APT_CONFIG \
            apt-get -y --download-only -o Dir::Cache::Archives=\"\$1/later\" install $later"
    mkdir -p "$SYSTEMD_ROOT/lab"
}

write_files() {
    echo gateway | put /etc/hostname
    echo '127.0.0.1 localhost gateway login.alpha.example.org beta.example.org' | put /etc/hosts
    printf '%s\n' '/dev/ubda / ext4 defaults 0 0' 'none /lab hostfs defaults 0 0' | put /etc/fstab
    printf '%s\n' '[install]' 'no-index = true' 'find-links = /lab/wheels' | put /etc/pip.conf
    put /etc/ssh/sshd_config.d/lab.conf <<'END'
AuthorizedKeysFile .ssh/authorized_keys /lab/key.pub
StrictModes no
MaxSessions 100
END
    put /etc/systemd/system/lab-network.service <<'END'
[Service]
Type=oneshot
ExecStart=ip addr add 10.0.0.2/24 dev vec0
ExecStart=ip link set vec0 up
[Install]
WantedBy=multi-user.target
END
    put /first-boot 755 <<'END'
#!/bin/bash
set -eu
export PATH=/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive
trap 'sync; mount -o remount,ro /; echo o >/proc/sysrq-trigger; sleep 5' EXIT
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t hostfs none /lab
apt-get -y --no-install-recommends -o Dir::Cache::Archives=/later install /later/*.deb
rm -r /later
systemctl enable lab-network
systemctl mask getty.target apt-daily.timer apt-daily-upgrade.timer
sync
touch /lab/installed
END
}

install_image() {
    [ ! -e "$SYSTEMD_ROOT.image" ] || return 0
    need e2fsprogs socat
    install_root
    write_files
    dir=$SYSTEMD_ROOT.image.part
    rm -rf --one-file-system "$dir"
    mkdir -p "$dir/files"
    mke2fs -q -t ext4 -d "$SYSTEMD_ROOT" "$dir/disk" 4G >/dev/null
    (run /first-boot /lab/disk) </dev/null >"$dir/console" 2>&1 || true
    [ -e "$dir/files/installed" ] || die "the guest could not install systemd; see $dir/console"
    mv "$dir/disk" "$SYSTEMD_ROOT.image"
    rm -r --one-file-system "$dir"
}

# run INIT DISK
# The kernel is an ordinary program that signals its whole process group when it ends, and needs Debian 13's
# libraries. So it gets namespaces and a root of its own, in which a tap device is its only network.
run() {
    install /dev/stdin "$dir/connect" <<END
#!/bin/sh
exec nsenter -t $$ --net socat STDIO TCP4:10.0.0.2:22,nodelay
END
    install /dev/stdin "$dir/box.sh" <<END
#!/bin/bash
set -eu
cd /
[ ! -e /proc/self/autogroup ] || echo -10 >/proc/self/autogroup || true
ip tuntap add guest mode tap
ip addr add 10.0.0.1/24 dev guest
ip link set guest gso_max_segs 1 up
mount --bind -o ro $SYSTEMD_ROOT $SYSTEMD_ROOT
mount --bind $dir $SYSTEMD_ROOT/lab
mount -t proc proc $SYSTEMD_ROOT/proc
mount -t tmpfs dev $SYSTEMD_ROOT/dev
cp -a --parents /dev/{null,zero,random,urandom,net/tun} $SYSTEMD_ROOT
touch $SYSTEMD_ROOT/dev/image
[ ! -e $SYSTEMD_ROOT.image ] || mount --bind -o ro $SYSTEMD_ROOT.image $SYSTEMD_ROOT/dev/image
mount -t tmpfs -o size=3g,exec memory $SYSTEMD_ROOT/tmp
exec chroot $SYSTEMD_ROOT env -i PATH=/usr/bin HOME=/tmp TMPDIR=/tmp tini -- linux.uml mem=2G ubd0=$2 \\
    root=/dev/ubda rw rootflags=nobarrier hostfs=/lab/files vec0:transport=tap,ifname=guest \\
    con=null con0=null,fd:1 ssl=null quiet systemd.mask=systemd-modules-load.service init=$1
END
    # Each system call of the guest passes between two processes, which is much quicker on one CPU.
    exec taskset -c "$(awk -F '[-,\t]' '/^Cpus_allowed_list/ { print $NF }' /proc/self/status)" nice -n -10 \
        unshare --mount --propagation private --pid --fork --kill-child --uts --net --ipc setsid "$dir/box.sh"
}

((EUID == 0)) || die "run this as root, on a throwaway machine"
umask 022
case ${1:-}:$# in
install:1) install_image ;;
run:2) dir=$2 && run /usr/lib/systemd/systemd /lab/changes,/dev/image ;;
*) die "usage: guest.sh install | run DIRECTORY" ;;
esac
