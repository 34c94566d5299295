# shellcheck shell=bash disable=SC2154  # $dir comes from common.sh
# Slurm with its home directories on real NFS, in a user-mode Linux guest, since the machine's kernel may have no
# NFS. guest.sh is the guest's side. NFS_ROOT is a Debian 13 root, and NFS_ROOT.image a disk made from it.

NFS_ROOT=${NFS_ROOT:-/opt/broker-lab-nfs}
NFS_GUEST_SCRIPT=$(dirname "${BASH_SOURCE[0]}")/guest.sh

nfs_install() {
    local packages=user-mode-linux,nfs-kernel-server,slurmctld,slurmd,slurm-client,munge,openssh-server
    packages+=,kmod,mount,procps,iproute2,tini,systemd-standalone-sysusers,systemd-standalone-tmpfiles
    install_debian_13 "$NFS_ROOT" --include="$packages"
    [ ! -e "$NFS_ROOT.image" ] || return 0
    need e2fsprogs
    mkdir -p "$NFS_ROOT/lab"
    printf '#!/bin/sh\nmount -t hostfs none /lab && exec tini -- /lab/guest.sh\n' | install /dev/stdin "$NFS_ROOT/init"
    rm -f "$NFS_ROOT.image.part"
    mke2fs -q -t ext4 -d "$NFS_ROOT" "$NFS_ROOT.image.part" 3G >/dev/null
    mv "$NFS_ROOT.image.part" "$NFS_ROOT.image"
}

nfs_start() {
    install -d "$dir/files"
    install -d -m 777 "$dir/files/shared"
    cp "$NFS_GUEST_SCRIPT" "$LAB_DIR"/{host_key,id_ed25519.pub} "$dir/files"
    echo "$ACCOUNT $dir/files/shared" >"$dir/files/settings"
    cp --sparse=always "$NFS_ROOT.image" "$dir/disk"
    nfs_write_box
    # Each system call of the guest passes between two processes, which is much quicker on one CPU.
    # The guest stands for several machines, so it gets the share of several processes.
    detach box taskset -c "$(awk -F '[-,\t]' '/^Cpus_allowed_list/ { print $NF }' /proc/self/status)" nice -n -10 \
        unshare --mount --propagation private --pid --fork --kill-child --uts --net --ipc "$dir/box.sh"
    await remember_child init box tini
    await remember_child kernel init linux.uml
    install /dev/stdin "$dir/connect" <<EOF
#!/bin/sh
exec nsenter -t $(<"$dir/init.pid") --net socat STDIO TCP4:10.0.0.2:22,nodelay
EOF
    start_door "$dir/connect"
    # The guest has no `enter`, so its root is reached through sshd too.
    install /dev/stdin "$dir/enter" <<EOF
#!/bin/sh
exec ssh -F $LAB_DIR/ssh_config -l root $system "\$@"
EOF
    await remote "test \$(sinfo -h -N -r -t idle,mix,alloc -o %N | sort -u | wc -l) = 1"
}

# The kernel is an ordinary program that signals its whole process group when it ends, and needs Debian 13's
# libraries. So it gets namespaces and a root of its own, in which a tap device is its only network.
nfs_write_box() {
    install /dev/stdin "$dir/box.sh" <<EOF
#!/bin/bash
set -eu
# Where the kernel shares the CPU out by session, nice has no effect without this.
[ ! -e /proc/self/autogroup ] || echo -10 >/proc/self/autogroup || true
ip tuntap add guest mode tap
ip addr add 10.0.0.1/24 dev guest
# The guest drops frames that are not yet cut into segments, which stalls uploads.
ip link set guest gso_max_segs 1 up
mount --bind -o ro $NFS_ROOT $NFS_ROOT
mount --bind $dir $NFS_ROOT/lab
mount -t proc proc $NFS_ROOT/proc
mount -t tmpfs dev $NFS_ROOT/dev
cp -a --parents /dev/{null,zero,random,urandom,net/tun} $NFS_ROOT
# The guest's memory is a file in here, and must be executable.
mount -t tmpfs -o size=1g,exec memory $NFS_ROOT/tmp
exec chroot $NFS_ROOT env HOME=/tmp TMPDIR=/tmp tini -- linux.uml mem=900M ubd0=/lab/disk root=/dev/ubda rw \\
    hostfs=/lab/files vec0:transport=tap,ifname=guest con=null con0=null,fd:1 ssl=null quiet init=/init
EOF
}
