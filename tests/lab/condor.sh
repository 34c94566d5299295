# shellcheck shell=bash disable=SC2154  # $dir comes from common.sh
# HTCondor: a personal pool of one machine, all of it run by the lab's account.
# Debian 12 has no HTCondor, so Debian 13's is unpacked and mounted as /usr inside the box.

CONDOR_ROOT=${CONDOR_ROOT:-/opt/broker-lab-condor}

condor_install() {
    [ ! -d "$CONDOR_ROOT" ] || return 0
    local packages=condor,openssh-server,bash,dash,coreutils,util-linux,grep,sed,mawk,procps,hostname
    packages+=,libc-bin,tar,gzip,findutils,diffutils
    need mmdebstrap
    rm -rf --one-file-system "$CONDOR_ROOT.part"
    mmdebstrap -q --variant=extract --include="$packages" trixie "$CONDOR_ROOT.part" "$(debian_mirror)"
    ln -sf mawk "$CONDOR_ROOT.part/usr/bin/awk"
    mv "$CONDOR_ROOT.part" "$CONDOR_ROOT"
}

condor_start() {
    install -d -o "$ACCOUNT" "$dir"/local/{,log,spool,execute,lock,run}
    condor_configuration >"$dir/condor_config"
    set_environment CONDOR_CONFIG="$dir/condor_config"
    start_named_box "mount --bind $CONDOR_ROOT/usr /usr"
    daemon master setpriv --reuid "$ACCOUNT" --regid "$ACCOUNT" --init-groups \
        env HOME="/home/$ACCOUNT" condor_master -f
    start_sshd
    await remote 'condor_q && condor_status -af Name | grep -q slot'
    condor_find_controller
}

# The master starts it, and starts it again when it dies.
condor_find_controller() { remember_child controller master condor_schedd; }

condor_configuration() {
    cat <<EOF
RELEASE_DIR = /usr
LIBEXEC = /usr/libexec/condor
SSH_TO_JOB_SSHD_CONFIG_TEMPLATE = /usr/lib/condor/condor_ssh_to_job_sshd_config_template
LOCAL_DIR = $dir/local
LOCK = $dir/local/lock
RUN = $dir/local/run
LOCAL_CONFIG_DIR =
DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD STARTD
CONDOR_HOST = node1
NETWORK_INTERFACE = 127.0.1.1
BIND_ALL_INTERFACES = False
ENABLE_IPV6 = False
SEC_DEFAULT_AUTHENTICATION = REQUIRED
SEC_DEFAULT_AUTHENTICATION_METHODS = FS
ALLOW_READ = *
ALLOW_WRITE = *
ALLOW_DAEMON = *
ALLOW_NEGOTIATOR = *
ALLOW_ADMINISTRATOR = *
ENABLE_KERNEL_TUNING = False
BASE_CGROUP =
MAIL = /bin/true
CONDOR_DEVELOPERS = NONE
CONDOR_DEVELOPERS_COLLECTOR = NONE
NUM_CPUS = 32
MEMORY = 32768
MAX_JOBS_PER_OWNER = 500
HasSsd = True
STARTD_ATTRS = HasSsd

# Probing for these takes most of the start-up time.
RUNBENCHMARKS = False
STARTD_DETECT_GPUS =
SINGULARITY =
DOCKER =
JAVA =
FILETRANSFER_PLUGINS =

CONDOR_FSYNC = False
MASTER_BACKOFF_CONSTANT = 1
MASTER_BACKOFF_CEILING = 2
NEGOTIATOR_INTERVAL = 2
NEGOTIATOR_CYCLE_DELAY = 1
NEGOTIATOR_MIN_INTERVAL = 1
SCHEDD_INTERVAL = 5
SCHEDD_MIN_INTERVAL = 1
UPDATE_INTERVAL = 5
PERIODIC_EXPR_INTERVAL = 2

# The claims of a killed controller would otherwise keep their CPUs for 40 minutes.
START = !(State =?= "Claimed" && Activity =?= "Idle" && time() - EnteredCurrentActivity > 30)
EOF
}
