# shellcheck shell=sh disable=SC2154
# What the daemon does in the spool, from the login node. An attempt is named TOKEN/SLOT.

# spool_open DIRECTORY FORMAT
spool_open() {
    cd "$1" 2>/dev/null && [ -d inbox ] && [ -e "format-$2" ] && return
    for other in "$1"/format-*; do
        [ ! -e "$other" ] || [ "$other" = "$1/format-$2" ] ||
            { echo "$1 was written by a newer broker; upgrade this one" >&2 && return 1; }
    done
    (umask 077 && mkdir -p "$1/inbox") && cd "$1" && true >"format-$2"
}

# spool_receive TOKEN TASKS ready|held: unpack stdin. The name is used once, and tickets appear only for a whole upload.
spool_receive() {
    mkdir "$1" && cd "$1" && TAR_OPTIONS='' tar xof - || return
    [ -e complete ] || { echo "the upload was cut off" >&2 && return 1; }
    [ -z "$on_arrival" ] || (cd .. && eval "$on_arrival") || return
    true >received
    slot=0
    while [ $((slot += 1)) -le "$2" ]; do
        true >"$slot/ticket.$3" || return
    done
}

# spool_submit TOKEN TRY COMMAND: the reply stays in the spool even if the connection drops.
spool_submit() {
    cd "$1" || return
    (
        trap '' HUP PIPE
        (eval "$3") >"receipt-$2.out" 2>"receipt-$2.err"
        echo "$? end" >"receipt-$2.status"
    )
    spool_receipt . "$2"
}

# spool_receipt TOKEN TRY: repeat the latest whole reply up to that try. Status 254 means that there is none.
spool_receipt() {
    try=$(($2 + 1))
    while [ $((try -= 1)) -ge 0 ]; do
        whole=
        [ ! -e "$1/receipt-$try.status" ] || read -r status whole <"$1/receipt-$try.status"
        [ "$whole" = end ] || continue
        print_lines '' "$1/receipt-$try.out"
        print_lines '' "$1/receipt-$try.err" >&2
        return "$status"
    done
    return 254
}

print_lines() {
    [ -e "$2" ] || return 0
    while IFS= read -r line || [ -n "$line" ]; do
        printf '%s%s\n' "$1" "$line"
    done <"$2"
}

# spool_report ATTEMPT...: listing the directory first also refreshes what NFS has cached of it.
spool_report() {
    for attempt; do
        echo "attempt $attempt"
        for ticket in "$attempt"/ticket.*; do
            [ -e "$ticket" ] && printf 'ticket %s\n' "${ticket##*/ticket.}"
        done
        for sign in waiting over suspend; do
            [ ! -e "$attempt/$sign" ] || echo $sign
        done
        print_lines 'host ' "$attempt/host"
        print_lines 'beat ' "$attempt/beat"
        print_lines 'record ' "$attempt/exit"
    done
}

# Report the attempts that left a hint. One that announces an end is kept until the record shows too.
spool_inbox() {
    set --
    for hint in inbox/*.*.*; do
        [ -e "$hint" ] || continue
        name=${hint#inbox/} name=${name%.*}
        attempt=${name%.*}/${name#*.}
        case $hint in *.end) [ -s "$attempt/exit" ] || [ ! -d "$attempt" ] || continue ;; esac
        case $hint in *.start) [ -s "$attempt/exit" ] && [ -e "inbox/$name.end" ] ;; *) false ;; esac ||
            spool_report "$attempt"
        set -- "$@" "$hint"
        [ $# -lt 2000 ] || break
    done
    [ $# = 0 ] || rm -f "$@"
}

# spool_recall ATTEMPT NAME: the report, not the status of `mv`, says who won.
spool_recall() {
    [ ! -e "$1/ticket.held" ] || mv "$1/ticket.held" "$1/ticket.by.gateway.$2" 2>/dev/null
    mv "$1/ticket.ready" "$1/ticket.by.gateway.$2" 2>/dev/null
    spool_report "$1"
}

# spool_choose ATTEMPT: let the winner of a race be claimed.
spool_choose() {
    mv "$1/ticket.held" "$1/ticket.ready" 2>/dev/null || [ ! -e "$1/ticket.held" ]
}

# spool_mark ATTEMPT MARKER
spool_mark() {
    [ -d "$1" ] || return 0
    case $2 in
        run) rm -f "$1/suspend" ;;
        *) true >"$1/$2" ;;
    esac
}

# is_lagging PATH...: whether fewer of the attempt's outputs show here than its runner counted.
is_lagging() {
    [ ! -e "$attempt/seen" ] && [ -s "$attempt/exit" ] && read -r _ produced <"$attempt/exit" || return
    count_existing "$@"
    [ "$count" -lt "$produced" ]
}

# The job never began, and an input that was cut short must not come home in place of the original.
is_half_copied() { [ -e "$attempt/copied" ] && read -r _ <"$attempt/copied"; }

# spool_offer ATTEMPT PATH...: name its logs and those of these outputs that exist, for spool_send.
spool_offer() {
    attempt=$1
    shift
    [ -d "$attempt" ] || { echo "vanished $attempt" >&2 && return 1; }
    ! is_half_copied || set --
    [ $# = 0 ] || ! is_lagging "$@" || echo "lagging $attempt" >&2
    for path in "$attempt/stdout" "$attempt/stderr" "$@"; do
        exists "$path" && printf '%s\0' "$path"
    done
    return 0
}

# spool_confirm ATTEMPT...: a purge goes file by file, so what was sent is whole only if these are still there.
spool_confirm() {
    for attempt; do
        [ -s "$attempt/exit" ] && [ -e "$attempt/stdout" ] && [ -e "$attempt/stderr" ] || echo "lagging $attempt" >&2
    done
}

# spool_drop_inputs ATTEMPT ROOT: remove the inputs that still bear the upload's time, to save sending them back.
# A rename keeps that time, so if any input is gone, none is trusted.
spool_drop_inputs() {
    attempt=$1 root=$2 stamp=${1%/*}/complete moved=''
    [ -e "$attempt/given" ] || return 0
    ! is_lagging "$root"/* "$root"/.[!.]* "$root"/..?* && true >"$attempt/seen" || return 0
    # shellcheck disable=SC2317,SC2329 # The list of inputs calls these.
    given() { [ -e "$root/$1" ] && [ ! -L "$root/$1" ] || moved=1; }
    read_given
    # shellcheck disable=SC2317,SC2329,SC3013 # Every sh in use has -nt and -ot.
    given() { [ "$root/$1" -nt "$stamp" ] || [ "$root/$1" -ot "$stamp" ] || printf '%s\0' "$root/$1"; }
    [ -z "$moved" ] || return 0
    # A swap of two inputs, or `cp -p`, keeps the time too, but not the ctime.
    settled=${attempt%/*}/received
    [ ! -e "$attempt/copied" ] || settled=$attempt/copied
    find "$root" -type f -cnewer "$settled" ! -newer "$stamp" -exec touch {} + 2>/dev/null
    read_given
}

# shellcheck source=/dev/null
read_given() {
    . "./$attempt/given"
    [ ! -e "$attempt/copied" ] || [ ! -e "$attempt/shares" ] || while read -r share; do
        . "./${attempt%/*}/shared/$share.given"
    done <"$attempt/shares"
}

# spool_send FORMAT: archive the names on stdin. The format file keeps the list from being empty.
spool_send() {
    TAR_OPTIONS=--no-unquote COPYFILE_DISABLE=1 xargs -0 tar cf - "format-$1"
}

# spool_send_linked PATH...: an output that was named, and is a link, comes as what it points to.
spool_send_linked() {
    for path; do
        [ -L "$path" ] && [ -e "$path" ] || continue
        if [ -d "$path" ]; then follow='' path=$path/.; else follow=h; fi
        TAR_OPTIONS=--no-unquote COPYFILE_DISABLE=1 tar "c${follow}f" - "$path" || return
    done
    return 0
}

# spool_uploads DAYS: name the uploads in which nothing has changed for that long, or with 0, all.
spool_uploads() {
    for upload in b?????????????; do
        [ -d "$upload" ] || continue
        [ "$1" != 0 ] && [ -n "$(find "$upload" -mtime "-$1" 2>/dev/null | head -n 1)" ] || echo "$upload"
    done
}

# spool_disarm TOKEN...: take every ticket that is left.
spool_disarm() {
    for upload; do
        for unclaimed in "$upload"/*/ticket.held "$upload"/*/ticket.ready; do
            [ ! -e "$unclaimed" ] || mv "$unclaimed" "${unclaimed%.*}.by.gateway.stray" || [ ! -e "$unclaimed" ] || return
        done
    done
}

# spool_remove UPLOAD-OR-ATTEMPT...: a job may have left directories that cannot be entered or changed.
# An upload's hints go after it, since its runners can leave more for as long as it exists.
spool_remove() {
    rm -rf "$@" 2>/dev/null || { chmod -R u+rwx "$@" && rm -rf "$@"; } 2>/dev/null
    hints=
    for path; do
        [ ! -e "$path" ] || echo "$path"
        case $path in */*) ;; *) hints="$hints inbox/$path.*" ;; esac
    done
    # shellcheck disable=SC2086 # Patterns, made of tokens.
    [ -z "$hints" ] || rm -f $hints
}
