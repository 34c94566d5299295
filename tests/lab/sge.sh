# shellcheck shell=bash disable=SC2154  # $dir comes from common.sh
# Son of Grid Engine: one machine, two queues, two parallel environments.

sge_install() {
    # debconf does not wait for its lock, so labs that start together must not all ask for it.
    installed gridengine-master ||
        echo 'gridengine-master shared/gridengineconfig boolean false' | debconf-set-selections
    need gridengine-master gridengine-exec gridengine-client
}

sge_start() {
    # The real binaries come first: Debian's wrapper scripts cost several times the command itself.
    set_environment SGE_ROOT="$dir" SGE_CELL=default PATH=/usr/lib/gridengine:/usr/bin:/bin
    start_named_box
    sge_create_cell
    daemon controller env SGE_ND=1 sge_qmaster
    await inside qconf -sh
    sge_configure >>"$dir/setup.out" 2>&1
    daemon execd env SGE_ND=1 sge_execd
    start_sshd
    await remote 'qselect -q short && ! qselect -qs u'
}

# with KEY=VALUE...: change these lines of the Grid Engine object on stdin.
with() {
    local setting edits=()
    for setting; do edits+=(-e "s|^${setting%%=*} .*|${setting%%=*} ${setting#*=}|"); done
    sed "${edits[@]}"
}

# sge_load QCONF_OPTION: qconf reads objects only from files.
sge_load() { cat >"$dir/object" && inside qconf "$1" "$dir/object"; }

# Classic spooling is plain text, so a cell is a few copied files.
sge_create_cell() {
    local defaults=/usr/share/gridengine common=$dir/default/common spool=$dir/qmaster
    mkdir -p "$common" "$spool" "$dir/execd" "$dir/tmp"
    ln -s -t "$dir" /var/lib/gridengine/{bin,lib,util,utilbin}
    with admin_user=none spooling_method=classic spooling_lib=libspoolc "spooling_params=$common;$spool" \
        ignore_fqdn=true binary_path=/usr/lib/gridengine qmaster_spool_dir="$spool" \
        <$defaults/default-bootstrap >"$common/bootstrap"
    echo node1 >"$common/act_qmaster"
    echo 'node1 localhost' >"$common/host_aliases"
    inside env LD_LIBRARY_PATH=/usr/lib/gridengine spoolinit classic libspoolc "$common;$spool" init
    with execd_spool_dir="$dir/execd" mailer=/bin/true load_report_time=00:00:05 <$defaults/default-configuration |
        sed 's/flush_time=00:00:15/& accounting_flush_time=00:00:00/' >"$common/configuration"
    cp $defaults/util/resources/centry/* "$spool/centry/"
    cp $defaults/util/resources/usersets/* "$spool/usersets/"
    echo root >"$spool/managers"
}

sge_configure() {
    inside qconf -as node1
    inside qconf -ssconf | with schedule_interval=0:0:1 flush_submit_sec=1 flush_finish_sec=1 \
        job_load_adjustments=NONE schedd_job_info=true | sge_load -Msconf
    {
        inside qconf -sc
        echo 'exclusive excl BOOL EXCL YES YES 0 1000'
        echo 'ssd ssd BOOL == YES NO 0 0'
        echo 'ngpus ngpus INT <= YES YES 0 0'
    } | sge_load -Mc
    printf '%s\n' 'name lab' 'oticket 0' 'fshare 0' 'acl NONE' 'xacl NONE' | sge_load -Aprj
    sge_add_environment smp "\$pe_slots"
    sge_add_environment mpi "\$round_robin"
    sge_add_queue short seq_no=1 slots=32 h_rt=1:00:00
    sge_add_queue long seq_no=2 slots=4 h_rt=48:00:00
    inside qconf -mattr exechost complex_values exclusive=true,ssd=true,ngpus=2 node1
}

# sge_add_environment NAME ALLOCATION_RULE
sge_add_environment() {
    sge_load -Ap <<EOF
pe_name $1
slots 999
user_lists NONE
xuser_lists NONE
start_proc_args NONE
stop_proc_args NONE
allocation_rule $2
control_slaves TRUE
job_is_first_task FALSE
urgency_slots min
accounting_summary TRUE
qsort_args NONE
EOF
}

# sge_add_queue NAME KEY=VALUE...
sge_add_queue() {
    inside qconf -sq | with qname="$1" hostlist=node1 h_vmem=16G load_thresholds=NONE 'pe_list=smp mpi' \
        shell=/bin/sh tmpdir="$dir/tmp" "${@:2}" | sge_load -Aq
}
