# shellcheck shell=sh disable=SC2154,SC3013,SC3067 # Every sh in use has -ef and -O.
# These functions build and remove environments from the login node. They run in the store, which lies beside the
# spools of one account. docs/software.md has the layout.
QUIET_MINUTES=10
UNUSED_DAYS=30

# environment_open STORE runs in the spool.
environment_open() {
    spool=$PWD
    [ -d "$1" ] || mkdir -m 700 "$1" 2>/dev/null || [ -d "$1" ] || mkdir "$1" || return
    [ -O "$1" ] || { echo "$1 belongs to another user" >&2 && return 1; }
    cd "$1" || return
}

# environment_take NAME BUILD prints ready, building, missing, or failed and the log of that build.
# The hold comes first, so that a removal either sees it or has already withdrawn the environment.
environment_take() {
    hold=$spool/environments/${1%-*}
    [ "$hold" -ef "$1" ] || { mkdir -p "$1" "$spool/environments" && ln -sfn "../../${PWD##*/}/$1" "$hold"; } || return
    cd "$1" && touch used "$spool/environments" || return
    revalidate .
    if environment_is_building; then
        echo building
    elif [ -e "$2.failed" ]; then
        echo failed && cat "$2.failed" && rm -f "$2.failed"
    elif environment_is_whole; then
        echo ready
    else
        echo missing
    fi
}

# Deleting a file changes its directory's status, so the files are looked at only after such a change.
environment_is_whole() (
    cd current && [ -e seal ] && [ -s directories ] && [ -s files ] || exit
    changed=$(xargs -0 sh -c 'exec find "$@" -prune -cnewer seal' sh <directories) && [ -z "$changed" ] && exit
    touch seal.new
    xargs -0 ls -d <files >/dev/null || { rm -f seal seal.new && exit 1; }
    mv -f seal.new seal || true
) 2>/dev/null

# The link `building` is the lock. This removes a build whose process has ended, or that has written nothing for long.
environment_is_building() {
    [ -L building ] && other=$(readlink building) || return
    builder=$(cat "$other/builder" 2>/dev/null)
    # A build hands over to a second process, so the file is read again.
    if [ "${builder% *}" != "$(uname -n)" ] || kill -0 "${builder#* }" 2>/dev/null ||
        [ "$builder" != "$(cat "$other/builder")" ]; then
        [ -z "$(find "$other" -mmin "-$QUIET_MINUTES" 2>/dev/null | head -n 1)" ] || return 0
    fi
    environment_abandon "$other"
    return 1
}

# Publishing renames the lock, so a build is never both published and abandoned.
environment_abandon() {
    [ "$(readlink building)" != "$1" ] || rm -f building
    [ current -ef "$1" ] || environment_discard "$1"
}

# The rename comes first, so that a builder which is still at work can no longer seal the build.
environment_discard() {
    mv "$1" "$1.old" && set -- "$1.old"
    chmod -R u+w "$1"
    rm -rf "$1"
} 2>/dev/null

# environment_receive NAME BUILD DECOMPRESSOR VARIABLES unpacks stdin, and prints `started` unless another daemon was
# first. The rest of the build needs no connection.
environment_receive() {
    trap '' HUP PIPE
    mkdir -p "$1/$2" && cd "$1" && environment_sign "$2" "$(exec sh -c 'echo $PPID')" || return
    # NFS may report a link that was made as one that failed.
    ln -sn "$2" building 2>/dev/null
    [ -L building ] || { environment_abandon "$2" && echo "no symbolic link can be made there" >&2 && return 1; }
    if [ "$(readlink building)" != "$2" ] || environment_is_whole; then
        environment_abandon "$2"
    elif (cd "$2" && $3 | TAR_OPTIONS='' tar xof - && [ -e complete ]); then
        (exec </dev/null >/dev/null 2>&1 && environment_finish "$2" "$4") &
        environment_sign "$2" $! 2>/dev/null
        echo started
    else
        environment_abandon "$2"
        echo "the environment did not arrive whole" >&2
        return 1
    fi
}

environment_sign() { echo "$(uname -n) $2" >"$1/builder"; }

environment_finish() {
    if (cd "$1" && environment_complete "$2" && environment_seal) >"$1/log" 2>&1; then
        [ "$(readlink building)" = "$1" ] && rm -f current && mv building current && return
    elif [ -d "$1" ]; then
        tail -n 15 "$1/log" >"$1.failed"
    fi
    environment_abandon "$1"
}

environment_complete() {
    if [ -d prefix ]; then
        environment_link_packages
    else
        command eval "$1"
        environment_make_image
    fi
}

environment_link_packages() (
    cd prefix || exit
    export PREFIX="$PWD" CONDA_PREFIX="$PWD" PATH="$PWD/bin:$PATH"
    while read -r name version number; do
        PKG_NAME=$name PKG_VERSION=$version PKG_BUILDNUM=$number \
            "$(command -v bash || echo sh)" "bin/.$name-post-link.sh" </dev/null && continue
        [ ! -e .messages.txt ] || cat .messages.txt
        echo "the post-link script of $name failed"
        exit 1
    done <conda-meta/post-link
    # A login node of another architecture cannot run this Python.
    case ${PWD%/*/prefix} in *"-$(uname -m)-"*) [ -e bin/python ] || exit 0 ;; *) exit 0 ;; esac
    bin/python -E -s -c '' || exit
    # Jobs cannot write bytecode here. Many packages have some files that do not compile.
    bin/python -E -s -m compileall -q -j 4 -x '/(tests?|idlelib)/' lib/python[0-9].*[0-9] >/dev/null 2>&1 || true
)

environment_make_image() {
    mkdir prefix tmp || return
    export APPTAINER_TMPDIR="$PWD/tmp" APPTAINER_CACHEDIR="$PWD/tmp"
    case $broker_runtime in *singularity) export SINGULARITY_TMPDIR="$PWD/tmp" SINGULARITY_CACHEDIR="$PWD/tmp" ;; esac
    [ ! -e sif ] || mv sif prefix/image.sif || return
    for format in oci oci-archive docker-archive; do
        [ ! -e $format ] || { "$broker_runtime" build prefix/image.sif "$format:$format" && rm -r $format; } || return
    done
    environment_discard tmp
    "$broker_runtime" sif list prefix/image.sif
}

# The seal comes last, and only a sealed build is used.
environment_seal() {
    chmod -R a-w prefix && find prefix -type d -print0 >directories && find prefix -print0 >files &&
        du -sk prefix >size && touch "$PWD/seal"
}

# environment_release NAMES drops this spool's holds, except on those environments.
environment_release() {
    for hold in "$spool"/environments/*; do
        name=${hold##*/}
        case " $1 " in *" ${name%-*} "*) ;; *) [ ! -L "$hold" ] || rm -f "$hold" ;; esac
    done
}

# A daemon that is gone cannot release its holds, so they lapse a day after its last job.
environment_is_held() {
    for holds in ../*/environments; do
        revalidate "$holds"
        [ -L "$holds/${1%-*}" ] || continue
        count_existing "${holds%/*}"/b?????????????
        [ "$count" = 0 ] && [ -z "$(find "$holds" -prune -mtime -1)" ] || return 0
    done
    return 1
}

environment_describe() {
    [ -e "$1/current/seal" ] && read -r kib _ <"$1/current/size" || return 0
    if environment_is_held "$1"; then echo "held $1 $kib"; else echo "free $1 $kib"; fi
}

# environment_sweep NAME [all] removes what is left of earlier builds, or the whole environment, unless it is held.
environment_sweep() (
    name=$1 all=${2:-}
    ! environment_is_held "$name" && cd "$name" && ! environment_is_building || exit 0
    set -- [0-9a-f][0-9a-f][0-9a-f][0-9a-f]*
    [ -e current/seal ] || all=1
    [ -z "$all" ] || [ ! -L current ] || mv current withdrawn || exit
    # A daemon that has taken a hold by now may have seen the environment. A later one builds anew.
    if (cd .. && environment_is_held "$name"); then
        [ ! -L withdrawn ] || ln -sn "$(readlink withdrawn)" current
        rm -f withdrawn
        exit
    fi
    for build; do [ current -ef "$build" ] || environment_discard "$build"; done
    rm -f withdrawn
    [ -L current ] || { rm -f used && cd .. && rmdir "$name"; }
) >/dev/null 2>&1

# Removing many files takes long, so it happens in the background.
environment_review() {
    unused=$(find ./*/used -mtime "+$UNUSED_DAYS" 2>/dev/null)
    for name in *-*; do
        [ -d "$name" ] || continue
        environment_describe "$name"
        count_existing "$name"/*
        case $unused in
            *"./$name/used"*) (exec </dev/null >/dev/null 2>&1 && environment_sweep "$name" all) & ;;
            # A tidy environment has `used`, `current` and one build.
            *) [ "$count" = 3 ] && [ -e "$name/current/seal" ] ||
                { (exec </dev/null >/dev/null 2>&1 && environment_sweep "$name") & } ;;
        esac
    done
}

# environment_clean OWNER-TAG show|free
environment_clean() {
    for name in "$1"-*; do
        [ -d "$name" ] || continue
        environment_describe "$name"
        [ "$2" = show ] || environment_sweep "$name" all
    done
    return 0
}
