# shellcheck shell=bash disable=SC2154  # $dir comes from common.sh
# A site as computing centres run them: a newer Slurm with policies, modules, and disks of its own.
# Debian 13 is unpacked once into CENTRE_ROOT, which never changes. The site sees $dir/files laid over it.

CENTRE_ROOT=${CENTRE_ROOT:-/opt/broker-lab-centre}
CENTRE_NODES=(node{1..4})

centre_install() {
    local packages=slurmctld,slurmd,slurm-client,slurmdbd,munge,mariadb-server,openssh-server,lmod
    # Without the two stand-alone tools, apt meets the need for them with the whole of systemd.
    packages+=,mount,procps,tini,systemd-standalone-sysusers,systemd-standalone-tmpfiles
    install_debian_13 "$CENTRE_ROOT" --include="$packages"
}

centre_start() {
    mkdir "$dir"/{files,work,root}
    centre_write_login
    centre_write_slurm
    centre_write_boot
    centre_write_box
    detach box unshare --mount --propagation private --pid --fork --kill-child --uts --net --ipc "$dir/box.sh"
    await remember_child init box tini
    install /dev/stdin "$dir/enter" <<EOF
#!/bin/sh
exec env -i PATH=/usr/sbin:/usr/bin nsenter -t $(<"$dir/init.pid") --mount --pid --uts --net --ipc "\$@"
EOF
    start_door "$dir/enter" /usr/sbin/sshd -i -E /var/log/sshd.log
    await remote "test \$(sinfo -h -N -r -t idle,mix,alloc -o %N | sort -u | wc -l) = ${#CENTRE_NODES[@]}"
    await remember_child boot init sleep
    await remember_child controller boot slurmctld
}

centre_revive_controller() {
    inside setsid -f sh -c 'exec slurmctld -D >>/var/log/slurmctld.out 2>&1' </dev/null >/dev/null 2>&1
    await remember_child controller init slurmctld
}

# centre_put PATH [MODE]: write a file of the site from stdin. An overlay allows that only before it is mounted.
centre_put() { install -D -m "${2:-644}" /dev/stdin "$dir/files$1"; }

centre_write_login() {
    printf '127.0.0.1 localhost\n127.0.0.2 login1 %s\n' "${CENTRE_NODES[*]}" | centre_put /etc/hosts
    centre_put /etc/ssh/host_key 600 <"$LAB_DIR/host_key"
    centre_put /etc/ssh/authorized_keys <"$LAB_DIR/id_ed25519.pub"
    centre_put /etc/ssh/sshd_config <<EOF
HostKey /etc/ssh/host_key
AuthorizedKeysFile /etc/ssh/authorized_keys
AllowUsers $ACCOUNT
UsePAM no
PasswordAuthentication no
KbdInteractiveAuthentication no
DisableForwarding yes
Subsystem sftp internal-sftp
EOF
    # Like Debian's own /etc/profile.d/lmod.sh, only login shells read this.
    centre_put /etc/profile.d/scratch.sh <<'EOF'
export SCRATCH="/scratch/$(id -un)"
EOF
    echo /opt/modulefiles | centre_put /etc/lmod/modulespath
    centre_put /opt/modulefiles/tool/1.0.lua <<'EOF'
whatis("A program that only this module provides")
prepend_path("PATH", "/opt/tool/1.0/bin")
EOF
    printf '#!/bin/sh\necho "tool 1.0"\n' | centre_put /opt/tool/1.0/bin/tool 755
}

centre_write_slurm() {
    centre_put /etc/slurm/slurm.conf <<'EOF'
ClusterName=centre
SlurmctldHost=login1
SlurmUser=root
StateSaveLocation=/var/spool/slurmctld
SlurmdSpoolDir=/var/spool/slurmd-%n
SlurmdPidFile=/run/slurmd-%n.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/linux
MpiDefault=none
# The nodes' CPUs and memory are invented.
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=100
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=2
EnforcePartLimits=ALL
ReturnToService=2
KillWait=2
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=localhost
AccountingStorageEnforce=associations,limits,qos
JobSubmitPlugins=lua
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=DEFAULT CPUs=8 RealMemory=16000
NodeName=node1 Port=7001
NodeName=node2 Port=7002
NodeName=node3 Port=7003
NodeName=node4 Port=7004
PartitionName=batch Nodes=node[1-2] PriorityTier=2 PreemptMode=OFF Default=YES DefaultTime=10 MaxTime=1-00:00:00
PartitionName=preempt Nodes=node[1-2] PriorityTier=1 PreemptMode=REQUEUE DefaultTime=10 MaxTime=1-00:00:00
PartitionName=whole Nodes=node[3-4] OverSubscribe=EXCLUSIVE PreemptMode=OFF DefaultTime=10 MaxTime=1-00:00:00
EOF
    echo CgroupPlugin=disabled | centre_put /etc/slurm/cgroup.conf
    centre_put /etc/slurm/slurmdbd.conf 600 <<'EOF'
DbdHost=localhost
SlurmUser=root
StorageType=accounting_storage/mysql
StorageHost=localhost
StorageUser=root
EOF
    centre_put /etc/slurm/job_submit.lua <<'EOF'
local function refuse(reason)
    slurm.log_user("Centre policy: %s", reason)
    return slurm.ERROR
end

function slurm_job_submit(job, partitions, uid)
    -- Slurm gives every user a default account, so only a filter can insist that one is named.
    if job.account == nil then
        return refuse("name the project to charge, with --account.")
    end
    if job.partition == "whole" and job.time_limit == slurm.NO_VAL then
        return refuse("jobs on whole nodes must state their --time.")
    end
    return slurm.SUCCESS
end

function slurm_job_modify(change, job, partitions, uid)
    return slurm.SUCCESS
end
EOF
}

# What the site runs once it is cut off from the machine.
centre_write_boot() {
    centre_put /usr/local/sbin/boot 755 <<EOF
#!/bin/bash
set -eu
account=$ACCOUNT nodes='${CENTRE_NODES[*]}'
EOF
    cat >>"$dir/files/usr/local/sbin/boot" <<'EOF'
await() { until "$@" >/dev/null 2>&1; do sleep 0.2; done; }
daemon() { "${@:2}" >"/var/log/$1.out" 2>&1 & }

# '*' is "no password". The default '!' is "locked", for which sshd without PAM refuses keys too.
# The number is one that the machine's accounts do not use, because the kernel counts limits by number.
useradd -m -d "/users/$account" -u 20001 -K UID_MAX=20001 -s /bin/bash -p '*' "$account"
install -d /scratch /run/sshd /var/spool/slurmctld
install -d -m 700 -o "$account" -g "$account" "/scratch/$account"
install -d -o munge /run/munge
install -d -o mysql /run/mysqld

daemon munged setpriv --reuid munge --regid munge --init-groups munged -F
daemon mariadb mariadbd --user=mysql --skip-networking --innodb-flush-log-at-trx-commit=0
await munge -n
await mariadb-admin ping
# Left to make the database itself, slurmdbd dies at its first query, with error 5027.
mariadb -e 'create database slurm_acct_db'
daemon slurmdbd slurmdbd -D
await sacctmgr list cluster
sacctmgr -i add cluster centre
sacctmgr -i add qos standard MaxWall=02:00:00 MaxSubmitJobsPerUser=10
sacctmgr -i add account lab
sacctmgr -i add user "$account" account=lab qos=standard defaultqos=standard
daemon slurmctld slurmctld -D
for node in $nodes; do
    mkdir "/var/spool/slurmd-$node"
    daemon "slurmd-$node" slurmd -D -N "$node"
done
exec sleep infinity
EOF
}

# The first process of the new namespaces. Every mount is made here, and ends with them.
centre_write_box() {
    install /dev/stdin "$dir/box.sh" <<EOF
#!/bin/bash
set -eu
hostname login1
ip link set lo up
# A second address, because getaddrinfo finds no IPv4 on a machine that has only 127.0.0.1.
ip addr add 127.0.0.2/8 dev lo
mount -t overlay -o lowerdir=$CENTRE_ROOT,upperdir=$dir/files,workdir=$dir/work centre $dir/root
cd $dir/root
mount -t proc proc proc
mount -t sysfs -o ro sysfs sys
mount -t tmpfs -o mode=755 run run
mount -t tmpfs -o mode=755 dev dev
cp -a /dev/{null,zero,full,random,urandom,tty} dev
mkdir dev/{pts,shm} run/old
mount -t devpts -o newinstance,ptmxmode=666,mode=620,gid=5 devpts dev/pts
mount -t tmpfs shm dev/shm
ln -s pts/ptmx dev/ptmx
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin; ln -s fd/1 dev/stdout; ln -s fd/2 dev/stderr
# A file system of its own, so that renaming between it and the home fails as it does at a centre.
mkdir scratch
mount -t tmpfs -o mode=755,size=1g scratch scratch
# Not chroot: nsenter would then land in the machine's root.
pivot_root . run/old
hash -r
umount -l /run/old
exec tini -- /usr/local/sbin/boot
EOF
}
