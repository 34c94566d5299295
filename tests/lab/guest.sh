#!/bin/bash
# What the guest of nfs.sh runs at boot: an NFS server, and Slurm's login and compute node as two of its clients.
set -eu
export PATH=/usr/sbin:/usr/bin
read -r account shared </lab/settings

await() { until "$@" >/dev/null 2>&1; do sleep 0.2; done; }

start_system() {
    mount -t proc proc /proc
    mount -t sysfs sysfs /sys
    mount -t tmpfs run /run
    mkdir -p /dev/{pts,shm} /run/sshd /usr/lib/modules "$shared"
    mount -t devpts devpts /dev/pts
    ln -s /proc/self/fd /dev/fd
    # Tests and jobs meet in this directory, which has the same path on the machine.
    mount --bind /lab/shared "$shared"
    ln -sfn "../uml/modules/$(uname -r)" "/usr/lib/modules/$(uname -r)"
    depmod
    hostname login1
    printf '127.0.0.1 localhost\n10.0.0.2 login1 node1\n' >/etc/hosts
    ip link set lo up
    ip addr add 10.0.0.2/24 dev vec0
    ip link set vec0 up
}

start_server() {
    mkdir -p /srv/users /users
    modprobe -a nfsd nfsv4
    mount -t nfsd nfsd /proc/fs/nfsd
    echo '/srv/users 127.0.0.0/8(rw,no_subtree_check)' >/etc/exports
    exportfs -a
    rpc.mountd --no-nfs-version 3
    rpc.nfsd --no-nfs-version 3 --grace-time 10
    # '*' is "no password". The default '!' is "locked", for which sshd without PAM refuses keys too.
    useradd -d "/users/$account" -s /bin/bash -p '*' "$account"
    usermod -p '*' root
    install -d -o "$account" -g "$account" "/srv/users/$account"
}

# mount_as NAME SERVER: with `nosharecache` alone the server would see one client, and recall no delegation.
mount_as() {
    echo "$1" >/sys/fs/nfs/net/nfs_client/identifier
    mount -t nfs -o nosharecache "$2:/srv/users" "/mnt/$1"
}

start_slurm() {
    cat >/etc/slurm/slurm.conf <<'EOF'
ClusterName=nfs
SlurmctldHost=login1
SlurmUser=root
StateSaveLocation=/run/slurmctld
SlurmdSpoolDir=/run/slurmd
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
# The node's CPUs and memory are invented.
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
# The guest has one slow CPU.
MessageTimeout=60
BatchStartTimeout=120
ReturnToService=2
KillWait=10
NodeName=node1 CPUs=8 RealMemory=16000
PartitionName=short Nodes=node1 MaxTime=01:00:00 Default=YES
EOF
    echo CgroupPlugin=disabled >/etc/slurm/cgroup.conf
    install -d /run/slurm{ctl,}d
    install -d -o munge /run/munge
    setpriv --reuid munge --regid munge --init-groups munged
    await munge -n
    slurmctld -D >/lab/slurmctld.log 2>&1 &
    unshare --mount sh -c 'mount --bind /mnt/node /users && exec slurmd -D -N node1' >/lab/slurmd.log 2>&1 &
}

start_system
start_server
mkdir /mnt/{login,node}
mount_as login 127.0.0.1
mount_as node 127.0.0.2
mount --bind /mnt/login /users
start_slurm
exec /usr/sbin/sshd -D -E /lab/sshd.log -f /dev/null -h /lab/host_key -o AuthorizedKeysFile=/lab/id_ed25519.pub \
    -o ListenAddress=10.0.0.2 -o UsePAM=no -o PasswordAuthentication=no -o KbdInteractiveAuthentication=no \
    -o DisableForwarding=yes
