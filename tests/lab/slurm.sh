# shellcheck shell=bash disable=SC2154  # $dir and $system come from common.sh
# Two Slurm clusters: `slurm` is the larger, and `slurm2` has accounting and enforces memory limits.

slurm_install() { need munge slurmctld slurmd slurm-client mpich libmpich-dev gcc libc6-dev; }

slurm_start() {
    slurm_prepare <<EOF
GresTypes=gpu
$(slurm_node 1 RealMemory=16000 Features=intel)
$(slurm_node 2 RealMemory=16000 Features=intel)
$(slurm_node 3 RealMemory=16000 Features=amd)
$(slurm_node 4 RealMemory=65536 Features=amd,bigmem Gres=gpu:a100:2)
PartitionName=short Nodes=node[1-4] MaxTime=01:00:00 Default=YES
PartitionName=long Nodes=node[3-4] MaxTime=2-00:00:00
EOF
    printf 'NodeName=node4 Name=gpu Type=a100 File=/dev/%s\n' null zero >"$dir/gres.conf"
    slurm_start_daemons node{1..4}
}

slurm2_install() { need munge slurmctld slurmd slurm-client slurmdbd mariadb-server; }

slurm2_start() {
    slurm_prepare <<EOF
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass=$dir/munge.socket
AccountingStorageEnforce=limits,qos
# Sampling needs no cgroups, which a container may not be allowed to make.
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherFrequency=task=1
JobAcctGatherParams=OverMemoryKill
$(slurm_node 1 RealMemory=16384)
$(slurm_node 2 RealMemory=16384)
PartitionName=short Nodes=node[1-2] MaxTime=01:00:00 Default=YES
PartitionName=long Nodes=node2 MaxTime=2-00:00:00
EOF
    slurm_start_accounting
    slurm_start_daemons node{1..2}
}

# slurm_node NUMBER SETTING...
slurm_node() { echo "NodeName=node$1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=$((7000 + $1)) CPUs=8 ${*:2}"; }

# Start the box and munge, and write slurm.conf, whose last lines are on stdin.
slurm_prepare() {
    cat - >"$dir/cluster.conf"
    cat >"$dir/slurm.conf" <<EOF
ClusterName=$system
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$dir/munge.socket
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool-%n
SlurmctldPidFile=$dir/slurmctld.lock
SlurmdPidFile=$dir/slurmd-%n.lock
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=pmi2
# The nodes' CPUs and memory are invented.
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=100
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=2
EnforcePartLimits=ALL
ReturnToService=2
KillWait=2
Include $dir/cluster.conf
EOF
    set_environment SLURM_CONF="$dir/slurm.conf"
    start_box 'hostname localhost'
    mungekey -c -k "$dir/munge.key"
    daemon munged munged -F -S "$dir/munge.socket" --key-file "$dir/munge.key" \
        --pid-file "$dir/munge.lock" --seed-file "$dir/munge.seed"
    await munge -n -S "$dir/munge.socket"
}

slurm_start_accounting() {
    local database=(--no-defaults --datadir="$dir/db" --user=mysql
        --innodb-flush-log-at-trx-commit=0 --innodb-log-file-size=16M)
    install -d -o mysql "$dir/db"
    inside mariadb-install-db "${database[@]}" --skip-test-db >"$dir/setup.out" 2>&1
    daemon mariadb mariadbd "${database[@]}" --skip-networking --socket="$dir/db/socket"
    await mariadb-admin --no-defaults -S "$dir/db/socket" ping
    install -m 600 /dev/stdin "$dir/slurmdbd.conf" <<EOF
AuthInfo=socket=$dir/munge.socket
DbdHost=localhost
SlurmUser=root
PidFile=$dir/slurmdbd.lock
StorageType=accounting_storage/mysql
StorageHost=localhost
StorageUser=root
EOF
    daemon slurmdbd env MYSQL_UNIX_PORT="$dir/db/socket" slurmdbd -D
    await inside sacctmgr list cluster
    {
        inside sacctmgr -i add cluster "$system"
        inside sacctmgr -i add qos small MaxSubmitJobsPerUser=3
        inside sacctmgr -i add account lab
        inside sacctmgr -i add user "$ACCOUNT" account=lab qos=normal,small defaultqos=normal
    } >>"$dir/setup.out"
}

# slurm_start_daemons NODE...
slurm_start_daemons() {
    local node
    mkdir "$dir/state"
    daemon controller slurmctld -D
    for node; do
        mkdir "$dir/spool-$node"
        daemon "slurmd-$node" slurmd -D -N "$node"
    done
    start_sshd
    await remote "test \$(sinfo -h -N -p short -t idle,mix,alloc -r | wc -l) = $#"
}
