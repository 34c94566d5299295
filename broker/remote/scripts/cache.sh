# shellcheck shell=sh
# The input cache, from the login node. It holds packs, cache/NAME, each with a seal of the same time.
# An upload has hard links to the packs that it needs, so any of this may go at any time.

# cache_list SPOOL: `ls -l` of the packs, the most recently used first, after the names of those written to.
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

# cache_link DIRECTORY FILE...: some file systems have no hard links between directories.
cache_link() {
    to=$1
    shift
    [ -d "$to" ] || mkdir -p "$to" || return
    ln -f "$@" "$to" 2>/dev/null || cp -pf "$@" "$to"
}

# cache_take TOKEN NAME...
cache_take() (
    to=$PWD/$1/packs
    shift
    cd cache 2>/dev/null && cache_link "$to" "$@" 2>/dev/null && exit
    echo "an input left the cache during the upload" >&2
    exit 1
)

# cache_keep TOKEN NAME...: an input that cannot be kept is merely sent again next time.
cache_keep() (
    to=$PWD/cache
    cd "$1/packs" && shift && cache_link "$to" "$@"
    exit 0
) 2>/dev/null

# cache_receive NAME BYTES: take a pack from stdin. It has no seal, and so counts as damaged, until it is whole.
cache_receive() {
    mkdir -p cache && (umask 277 && exec cat >"cache/$1") && [ $(($(wc -c <"cache/$1"))) = "$2" ] &&
        cache_seal "$1" && return
    rm -f "cache/$1"
    echo "a pack of inputs did not arrive whole" >&2
    return 1
}

# cache_seal NAME...: mark them as used now, which also keeps a purge by age from them.
cache_seal() (
    cd cache || exit 0
    for pack; do true >"$pack.seal"; done
    touch -c -r "$1.seal" "$@"
    exit 0
) 2>/dev/null
