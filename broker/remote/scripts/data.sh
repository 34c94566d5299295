# shellcheck shell=sh disable=SC2154
# These functions list, check, copy and publish data sets on the login node. Their paths are absolute.
# FOLLOW is -L for a directory that broker was pointed to, whose links count as what they lead to, or else -H.

# data_patiently SCRIPT prints an empty line each second, so that long work does not count as silence.
data_patiently() {
    (while sleep 1 >/dev/null; do echo || exit; done) 2>/dev/null &
    ticker=$!
    (eval "$1")
    set -- $?
    { kill -9 $ticker && wait $ticker; } 2>/dev/null
    return "$1"
}

# data_report COMMAND... prints one line, with the command's status and the start of all that it printed.
data_report() {
    said=$("$@" 2>&1)
    status=$?
    printf '%s %s\n' $status "$(printf %s "$said" | LC_ALL=C tr '\n' ' ' | head -c 400)"
}

# data_choose_stat FOLLOW sets the options of `stat`, which GNU's and BSD's spell differently.
data_choose_stat() {
    if stat -c %s / >/dev/null 2>&1; then
        stat_option=-c stat_mode=%f stat_size=%s stat_time=%Y stat_name=%n
    else
        stat_option=-f stat_mode=%Xp stat_size=%z stat_time=%m stat_name=%N
    fi
    [ "$1" != -L ] || stat_option=-L${stat_option#-}
}

# data_measure PATH FOLLOW prints a checksum and the length of the list of files, then their count and their bytes.
# The times count only in a directory that is writable, since people touch their files to prevent a purge.
data_measure() {
    [ -e "$1" ] || { echo "it does not exist" && return 1; }
    data_choose_stat "$2"
    [ "$2" = -L ] || stat_time=
    {
        find "$2" "$1" \( -type f -o -type l \) -exec stat "$stat_option" "//$stat_size $stat_time $stat_name" {} + &&
            echo //end
    } | LC_ALL=C sort | LC_ALL=C awk '
        /^\/\/[0-9]/ { files++; bytes += substr($1, 3) }
        $0 == "//end" { is_whole = 1 }
        { print | "cksum" }
        END { close("cksum"); printf "%.0f %.0f\n", files, bytes; exit !is_whole }'
}

# data_list PATH FOLLOW prints groups of NUL-terminated fields: some paths, an empty field, and their status lines.
data_list() {
    exists "$1" || return 0
    data_choose_stat "$2"
    # shellcheck disable=SC2016 # The inner shell expands these.
    find "$2" "$1" -exec sh -c 'option=$1 format=$2 && shift 2 && printf "%s\0" "$@" "" &&
        stat "$option" "$format" "$@" && printf "\0"' sh "$stat_option" "$stat_mode $stat_size $stat_time" {} +
}

# data_is_in_spool PATH tells whether some clean-up of broker's could remove the path.
data_is_in_spool() {
    [ -d "$1" ] || set -- "${1%/*}/"
    above=$(cd -P "$1" && pwd) || return
    while [ -n "$above" ]; do
        count_existing "$above"/format-[0-9]*
        [ "$count" = 0 ] || [ ! -d "$above/inbox" ] || return 0
        above=${above%/*}
    done
    return 1
}

# data_read_range FILE FIRST-MIB MIBS
data_read_range() { dd bs=1048576 skip="$2" count="$3" <"$1" 2>/dev/null; }

# data_sum COMMAND... gives a checksum that differs from the right one if the command fails.
data_sum() { { "$@" 2>/dev/null || echo failed; } | cksum; }

# data_write_range FILE FIRST-MIB MODE TIME writes stdin in place, so a writer that outlives its connection does
# no harm.
data_write_range() {
    [ ! -e "$1" ] || chmod u+w "$1" || return
    said=$(LC_ALL=C dd bs=1048576 seek="$2" conv=notrunc of="$1" 2>&1) || { echo "$said" >&2 && return 1; }
    TZ=UTC0 touch -m -t "$4" "$1" && chmod "$3" "$1"
}

# data_open PATH PART hides what there is of a copy, and makes it writable.
# A file with a second name may also be one of the user's own, so it is replaced instead of being written to.
data_open() {
    mkdir -p "${2%/*}" || return
    ! exists "$1" || { data_delete "$2" && mv "$1" "$2"; } || return
    [ ! -e "$2" ] || find "$2" \( -type d -exec chmod u+rwx {} + \) -o \( -type f -links +1 -exec rm -f {} + \)
}

# data_seal PATH makes a copy read-only, except for the files that have a second name.
data_seal() {
    find "$1" -type d ! -perm -500 -exec chmod u+rx {} \; &&
        find "$1" \( -type d -o -type f -links 1 \) -exec chmod u+r,a-w {} +
}

# data_delete PATH follows no link.
data_delete() {
    exists "$1" || return 0
    find "$1" -type d -exec chmod u+rwx {} + 2>/dev/null
    rm -rf "$1"
}

# data_prepare ATTEMPT OUTPUT PATH makes an output fit to be moved to PATH. Status 70 means that it is missing.
# `data_links` holds the text of data_links.sh.
data_prepare() {
    [ ! -e "$3" ] || return 0
    revalidate "${2%/*}"
    exists "$2" || return 70
    attempt=$(cd -P "$1" && pwd) && parent=$(cd -P "${2%/*}" && pwd) || return
    case $parent/ in "$attempt"/*) ;; *) echo "a link above it leads out of the job's directory" && return 1 ;; esac
    top=$parent/${2##*/}
    chmod u+w "$parent" && find "$top" -type d ! -perm -700 -exec chmod u+rwx {} \; &&
        find "$top" -type l -exec sh -c "$data_links" sh "$top" "$2" "$attempt/link" {} + || [ -e "$3" ] || return
    [ -e "$3" ] || [ -d "$top" ] || [ -f "$top" ] || { echo "it is neither a file nor a directory" && return 1; }
}

# data_publish OUTPUT PATH may be repeated. A link takes the output's place, so that other outputs inside it are
# still found if the job's results are fetched again.
data_publish() {
    [ -e "$2" ] || { mkdir -p "${2%/*}" && mv "$1" "$2"; } || [ -e "$2" ] || return
    exists "$1" || ln -s "$2" "$1" || return
    data_seal "$2" && data_measure "$2" -H
}

# data_can_copy PATH tells whether an input can be copied within this site. A job's node needs GNU's `find` to
# tell later that the copy is unchanged.
data_can_copy() {
    { [ -f "$1" ] || [ -d "$1" ]; } && [ -r "$1" ] && find "$1" -prune -printf ''
}

# data_copy FROM TO
data_copy() {
    mkdir -p "${2%/*}" && LC_ALL=C cp -RL "$1" "$2" && chmod -R u+rwX "$2"
}
