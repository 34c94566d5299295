# shellcheck shell=sh disable=SC2016,SC2089,SC2090,SC2030,SC2031
# These functions give the scheduler's shell, and so every job, the environment that a person gets by logging in.

# This awk program prints the exported variables as `sh` commands. It leaves out those that match `skipped`, and
# those that match `yielding` keep a value that they already have. dash drops bash's exported functions, such as
# `module`, so each is passed in a numbered variable, and start.sh restores it.
broker_print_variables='
function quoted(text,    parts, count, at, result) {
    count = split(text, parts, "[\047]")
    result = parts[1]
    for (at = 2; at <= count; at++) result = result "\047\\\047\047" parts[at]
    return "\047" result "\047"
}
BEGIN {
    own = "^(_|PWD|OLDPWD|SHLVL|IFS|TMOUT|SHELLOPTS|BASHOPTS|AWKPATH|AWKLIBPATH|broker_.*)$"
    for (name in ENVIRON) {
        if (name ~ /^BASH_FUNC_/ && functions)
            print "export BROKER_FUNCTION_" (++count) "=" quoted(name "=" ENVIRON[name])
        else if (name ~ /^[A-Za-z_][A-Za-z0-9_]*$/ && name !~ own && name !~ "^(" skipped ")$")
            print (name ~ "^(" yielding ")$" ? "[ -n \"${" name "+set}\" ] || " : "") \
                "command export " name "=" quoted(ENVIRON[name])
    }
}'

# The login shell ends by running this, in bash if there is one. Only bash can export `module`, so after a login
# with any other shell the function is loaded here.
broker_describe_login='
if [ -n "${BASH_VERSION:-}" ]; then
    for broker_file in "${MODULESHOME:-/nonexistent}/init/bash" /etc/profile.d/*lmod.sh /etc/profile.d/*modules.sh; do
        command -v module || { [ -r "$broker_file" ] && . "$broker_file"; }
    done >/dev/null
    export -f module ml
fi
printf "\n%s\n" "#$broker_mark"
echo "umask $(umask)"
for broker_limit in c l n s; do echo "ulimit -S -$broker_limit $(ulimit -S -$broker_limit)"; done
"$broker_awk" -v functions=1 "$broker_print_variables" && echo ": $broker_mark"
'

# broker_log_in MARK SECONDS interactive|batch prints the output of broker_describe_login without the profiles'. It
# does not wait for the end of the output, because an agent that a profile started may hold that open.
broker_log_in() {
    (
        broker_mark=$1 broker_awk=$(command -v awk) broker_sh=$(command -v bash || command -v sh)
        broker_bounded=
        timeout -s KILL 9 true && broker_bounded="$(command -v timeout) -s KILL $2"
        export broker_mark broker_awk broker_sh broker_describe_login broker_print_variables
        PATH=${broker_login_path:-$PATH}
        broker_last='exec "$broker_sh" -c "$broker_describe_login"'
        case ${SHELL:-/nologin} in
            */nologin | */false) SHELL=/bin/sh ;;
            *csh) broker_last='exec $broker_sh:q -c $broker_describe_login:q' ;;
        esac
        {
            case $3:$SHELL in
                interactive:*csh) ;; # csh accepts -l only as its sole option.
                interactive:*) $broker_bounded "$SHELL" -l -i -c "$broker_last" ;;
                *) echo "$broker_last" | $broker_bounded "$SHELL" -l ;;
            esac
            printf '\n%s\n' "end$1" "end$1" # BusyBox's sed reads a line ahead.
        } &
    ) </dev/null 2>/dev/null 8<&- 9>&- | LC_ALL=C sed -n -e "/^end$1\$/q" -e "/^#$1\$/,/^: $1\$/p"
}

# broker_adopt_login MARK SECONDS tries an interactive shell first, since many profiles set up software only for
# one. A profile that starts another shell or tmux never reaches our command, so the second try is not interactive.
broker_adopt_login() {
    for broker_kind in interactive batch; do
        broker_text=$(broker_log_in "$1" "$2" "$broker_kind")
        case $broker_text in *": $1") break ;; *) broker_text= ;; esac
    done
    [ -n "$broker_text" ] || return
    broker_clients=$(for name in sbatch qsub bsub condor_submit; do command -v "$name"; done)
    command eval "$broker_text"
    unset broker_text broker_login_path
    # A profile may reset the PATH on which sshd or the daemon had the scheduler.
    for broker_client in $broker_clients; do
        command -v "${broker_client##*/}" >/dev/null || PATH=$PATH:${broker_client%/*}
    done
    return 0
}

# Prints a checksum of the usual start-up files, so that the daemon notices when they change.
broker_sum_profiles() {
    cat /etc/profile /etc/profile.d/* .profile .bash_profile .bash_login .bashrc .zshenv .zprofile .zshrc .zlogin \
        .kshrc .cshrc .tcshrc .login .config/fish/config.fish 2>/dev/null | cksum
}

# Saves this environment in file $1, for schedulers that do not pass it on to jobs. The variables of the session on
# the login node are left out, and those that the scheduler sets for the job keep their values.
broker_save_environment() (
    [ ! -e "$1" ] || exit 0
    broker_umask=$(umask)
    umask 077
    {
        echo "umask $broker_umask"
        awk -v skipped='HOST|HOSTNAME|TERM|DISPLAY|KRB5CCNAME|SSH_.*|DBUS_.*|XDG_RUNTIME_DIR|XDG_SESSION_.*' \
            -v yielding='TMP|TEMP|TMPDIR|OMP_NUM_THREADS|.*_VISIBLE_DEVICES|(SGE|PBS|_CONDOR)_.*' \
            "$broker_print_variables"
    } >"$1.new" && mv "$1.new" "$1"
)
