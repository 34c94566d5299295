# shellcheck shell=sh disable=SC2154
# These functions send logs and results, and keep failed attempts' directories. They run in the spool.

# is_lagging PATH... succeeds if fewer of the attempt's outputs are visible here than its runner counted.
is_lagging() {
    [ -s "$attempt/exit" ] && read -r _ produced <"$attempt/exit" || return
    count_existing "$@"
    [ "$count" -lt "$produced" ]
}

# If unpacking was interrupted, the job never began, and a truncated input must not come back as a result.
is_half_copied() { [ -e "$attempt/copied" ] && read -r _ <"$attempt/copied"; }

# spool_select ATTEMPT OUTPUT... prints the names of the logs for spool_send. It fails if no outputs can be sent.
spool_select() {
    attempt=$1
    shift
    [ -d "$attempt" ] || { echo "vanished $attempt" >&2 && return 1; }
    spool_print_existing "$attempt/stdout" "$attempt/stderr"
    ! is_half_copied || return
    # The gateway cannot recognise inputs that never passed through it, and a lost node has not looked at them.
    # shellcheck source=/dev/null
    [ -e "$attempt/unchanged" ] || [ ! -d "${attempt%/*}/local" ] || [ ! -e "$attempt/listing" ] ||
        (cd "$attempt" && . ../inputs.sh && broker_find_unchanged) >/dev/null 2>&1
    [ $# = 0 ] || ! is_lagging "$@" || echo "lagging $attempt" >&2
    return 0
}

# is_data_set PATH is replaced by the command that fetches the results of jobs with data sets.
is_data_set() { return 1; }

spool_print_existing() {
    for path; do
        ! exists "$path" || is_data_set "$path" || printf '%s\0' "$path"
    done
}

has_directory() {
    for path; do
        [ ! -d "$path" ] || return 0
    done
    return 1
}

# spool_select_all ROOT PRUNE names all that the job created or changed.
spool_select_all() {
    root=$1 prune=$2
    spool_select_entries "$root"/* "$root"/.[!.]* "$root"/..?*
}

# spool_select_whole ATTEMPT ROOT PRUNE does `spool_select` and `spool_select_all` with one listing. ROOT is relative.
spool_select_whole() {
    root=$1/$2 prune=$3
    set -- "$1" "$root"/* "$root"/.[!.]* "$root"/..?*
    spool_select "$@" && shift && spool_select_entries "$@"
}

# spool_select_entries PATH... is given the entries of `root`. Plain files need no `find`.
spool_select_entries() {
    if [ -e "$attempt/unchanged" ] || has_directory "$@"; then
        spool_select_below changed "$prune" "$root"
    else
        spool_print_existing "$@"
    fi
}

# spool_select_named changed|all PRUNE PATH...
spool_select_named() {
    which=$1 prune=$2
    shift 2
    spool_print_existing "$@"
    spool_select_below "$which" "$prune" "$@"
}

# spool_select_below changed|all PRUNE PATH... names what is in these directories. PRUNE holds words for `find`. A
# list with a gap would lose results, so every step reports its failure.
spool_select_below() {
    which=$1 prune=$2
    shift 2
    has_directory "$@" || return 0
    if [ "$which" = all ] || [ ! -e "$attempt/unchanged" ]; then
        spool_find "-print0 $prune" "$@"
        return 0
    fi
    alike=$attempt/alike
    [ -e "$alike" ] || alike=/dev/null
    newline="'*
*'"
    spool_find "\( -path $newline -o -print \) $prune" "$@" | {
        LC_ALL=C awk -v top="$attempt/" 'FILENAME ~ /(unchanged|alike)$/ { same[top $0]; next } !($0 in same)' \
            "$attempt/unchanged" "$alike" - || echo "failed $attempt" >&2
    } | { LC_ALL=C tr '\n' '\0' || echo "failed $attempt" >&2; }
    spool_find "\( ! -path $newline -o -print0 \) $prune" "$@"
    return 0
}

# spool_find EXPRESSION PATH...
spool_find() {
    expression=$1
    shift
    for path; do
        [ ! -d "$path" ] || is_data_set "$path" || printf '%s\0' "$path"
    done | LC_ALL=C xargs -0 sh -c "exec find -H \"\$@\" $expression" sh || echo "failed $attempt" >&2
}

# spool_confirm ATTEMPT... detects a purge during the transfer, by checking that these files still exist.
spool_confirm() {
    for attempt; do
        [ -s "$attempt/exit" ] && [ -e "$attempt/stdout" ] && [ -e "$attempt/stderr" ] || echo "lagging $attempt" >&2
    done
}

# Only GNU's tar reads these options, which keep fractions of seconds and holes.
spool_tar_options='--no-unquote --format=posix --pax-option=delete=atime,delete=ctime --sparse'

# spool_send FORMAT archives the names on stdin. The format file keeps the list from being empty.
spool_send() {
    TAR_OPTIONS=$spool_tar_options COPYFILE_DISABLE=1 xargs -0 tar cf - --no-recursion "format-$1"
}

# spool_send_linked PATH... sends each named output that is a link as the file that it points to.
spool_send_linked() {
    for path; do
        [ -L "$path" ] && [ -e "$path" ] || continue
        ! is_data_set "$path" || continue
        TAR_OPTIONS=$spool_tar_options COPYFILE_DISABLE=1 tar chf - --no-recursion "$path" || return
    done
    return 0
}

# spool_make_readable ATTEMPT... relies on `find`, which follows no link and enters a directory after its `chmod`.
spool_make_readable() {
    find "$@" \( -type d ! -perm -500 -o -type f ! -perm -400 \) -exec chmod u+rX {} \;
}

# spool_keep ATTEMPT NAME moves a failed attempt's directory out of its upload, for `broker fetch --all`.
spool_keep() {
    [ ! -d "$1" ] || [ -e "kept/$2" ] || { { [ -d kept ] || mkdir -p kept; } && mv "$1" "kept/$2"; }
}

spool_kept() {
    [ ! -d kept ] || ls kept
}

# spool_sizes PATH... prints the size in KiB of each path that exists.
spool_sizes() {
    spool_print_existing "$@" | xargs -0 sh -c '[ $# = 0 ] || du -sk "$@"' sh 2>/dev/null
    return 0
}
