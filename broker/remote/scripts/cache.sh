# shellcheck shell=sh
# The input cache, from the login node. An entry is cache/NAME/data, a file or a tree, and cache/NAME/seal.
# An upload holds hard links to it, so an entry may go at any time.

# cache_list SPOOL: the most recently used first.
cache_list() {
    [ ! -d "$1/cache" ] || ls -t "$1/cache"
}

cache_is_sound() {
    [ -e "cache/$1/seal" ] && is_complete "cache/$1/data" "$1" &&
        [ -z "$(find "cache/$1/data" -type f -newer "cache/$1/seal")" ]
}

# cache_check NAME...: print those that are whole and unchanged, and remove the others.
cache_check() {
    for name; do
        if cache_is_sound "$name"; then touch "cache/$name" && echo "$name"; else cache_remove "$name"; fi
    done
}

cache_remove() {
    for name; do
        rm -rf "cache/$name"
    done
}

# Some file systems have no hard links between directories.
cache_link() {
    mkdir -p "${2%/*}" || return
    if [ -d "$1" ]; then
        cp -pRl "$1/." "$2" 2>/dev/null || { rm -rf "${2%/.}" && mkdir -p "$2" && cp -pR "$1/." "$2"; }
    else
        ln "$1" "$2" 2>/dev/null || cp -p "$1" "$2"
    fi
}

# cache_take NAME PATH
cache_take() {
    cache_link "cache/$1/data" "$2" && is_complete "$2" "$1" && return
    echo "an input left the cache during the upload" >&2
    return 1
}

# cache_keep NAME PATH STAMP: an input that cannot be kept is merely sent again next time.
cache_keep() {
    [ ! -e "cache/$1" ] || return 0
    {
        cache_link "$2" "cache/$1/data" && find "cache/$1/data" -type f -exec chmod a-w {} + &&
            touch -r "$3" "cache/$1/seal"
    } 2>/dev/null || cache_remove "$1"
    return 0
}
