# shellcheck shell=sh
# These functions manage the input cache from the login node. Each pack cache/NAME has a seal file with the same
# time. An upload has hard links to the packs that it needs, so the cache may be deleted at any time.

# cache_list SPOOL names the packs that were modified, and then prints `ls -l`, the most recently used first.
cache_list() {
    cd "$1/cache" 2>/dev/null || return 0
    for pack in *[0-9]; do
        # shellcheck disable=SC3013 # Every sh in use has -nt.
        [ -e "$pack.seal" ] && [ ! "$pack" -nt "$pack.seal" ] || echo "damaged $pack"
    done
    LC_ALL=C ls -lnt 2>/dev/null
    return 0
}

# cache_remove NAME...
cache_remove() {
    for pack; do printf 'cache/%s\0cache/%s.seal\0' "$pack" "$pack"; done | xargs -0 rm -f
}

# cache_link DIRECTORY FILE... falls back to copying, since some file systems have no hard links across directories.
cache_link() {
    to=$1
    shift
    [ -d "$to" ] || mkdir -p "$to" || return
    ln -f "$@" "$to" 2>/dev/null || cp -pf "$@" "$to"
}

# cache_take TOKEN NAME... links cached packs into an upload.
cache_take() (
    to=$PWD/$1/packs
    shift
    cd cache 2>/dev/null && cache_link "$to" "$@" 2>/dev/null && exit
    echo "an input left the cache during the upload" >&2
    exit 1
)

# cache_keep TOKEN NAME... links an upload's packs into the cache. If that fails, they are sent again next time.
cache_keep() (
    to=$PWD/cache
    cd "$1/packs" && shift && cache_link "$to" "$@"
    exit 0
) 2>/dev/null

# cache_receive NAME BYTES reads a pack from stdin. The pack has no seal, and so counts as damaged, until it is
# whole.
cache_receive() {
    mkdir -p cache && (umask 277 && exec cat >"cache/$1") && [ $(($(wc -c <"cache/$1"))) = "$2" ] &&
        cache_seal "$1" && return
    rm -f "cache/$1"
    echo "a pack of inputs did not arrive whole" >&2
    return 1
}

# cache_seal NAME... marks the packs as just used, which also protects them from a purge by age.
cache_seal() (
    cd cache || exit 0
    for pack; do true >"$pack.seal"; done
    touch -c -r "$1.seal" "$@"
    exit 0
) 2>/dev/null
