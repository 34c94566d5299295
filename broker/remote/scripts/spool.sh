# shellcheck shell=sh disable=SC2154
# The daemon calls these functions on the login node to work in the spool. An attempt is named TOKEN/SLOT.

# spool_open DIRECTORY FORMAT
spool_open() {
    cd "$1" 2>/dev/null && [ -d inbox ] && [ -e "format-$2" ] && return
    for other in "$1"/format-*; do
        [ ! -e "$other" ] || [ "${other##*-}" -le "$2" ] 2>/dev/null ||
            { echo "$1 was written by a newer broker; upgrade this one" >&2 && return 1; }
    done
    (umask 077 && mkdir -p "$1/inbox") && cd "$1" || return
    [ ! -e format-1 ] || spool_upgrade_from_1 || return
    true >"format-$2"
}

# Format 1 cached trees, which its uploads have links to. It also removed inputs that it had counted as outputs.
spool_upgrade_from_1() {
    for seen in */*/seen; do
        [ -s "${seen%/*}/exit" ] || continue
        sed '1s/.*/produced 0/' "${seen%/*}/exit" >"$seen.exit" && mv "$seen.exit" "${seen%/*}/exit" && rm "$seen"
    done
    rm -rf cache format-1
}

# spool_receive TOKEN TASKS ready|held unpacks stdin. A token is used once, and only a whole upload gets tickets.
spool_receive() {
    mkdir "$1" && cd "$1" && (umask 0 && TAR_OPTIONS='' exec tar xof -) || return
    [ -e complete ] || { echo "the upload was cut off" >&2 && return 1; }
    [ -z "$on_arrival" ] || (cd .. && eval "$on_arrival") || return
    slot=0
    while [ $((slot += 1)) -le "$2" ]; do
        true >"$slot/ticket.$3" || return
    done
}

# spool_submit TOKEN TRY COMMAND saves the reply in the spool, so that it survives a dropped connection.
spool_submit() {
    cd "$1" || return
    (
        trap '' HUP PIPE
        (eval "$3") >"receipt-$2.out" 2>"receipt-$2.err"
        echo "$? end" >"receipt-$2.status"
    )
    spool_receipt . "$2"
}

# spool_receipt TOKEN TRY repeats the latest whole reply up to that try. Status 254 means that there is none.
spool_receipt() {
    try=$(($2 + 1))
    revalidate "$1"
    while [ $((try -= 1)) -ge 0 ]; do
        whole=
        [ ! -e "$1/receipt-$try.status" ] || read -r status whole <"$1/receipt-$try.status"
        [ "$whole" = end ] || continue
        print_lines "$1/receipt-$try.out"
        print_lines "$1/receipt-$try.err" >&2
        return "$status"
    done
    return 254
}

print_lines() {
    [ -e "$1" ] || return 0
    while IFS= read -r line || [ -n "$line" ]; do
        printf '%s\n' "$line"
    done <"$1"
}

# spool_report ATTEMPT... has one `awk` read all the files, since the shell would read them a byte at a time.
spool_report() {
    spool_list "$@" | LC_ALL=C awk '
        $0 == "listed" { is_whole = 1; next }
        $1 != "read" { print; next }
        { while ((getline line <$3) > 0) print $2, line; close($3) }
        END { exit !is_whole }'
}

# spool_list ATTEMPT... lists each directory first, which also refreshes what NFS has cached of it.
spool_list() {
    for attempt; do
        echo "attempt $attempt"
        for ticket in "$attempt"/ticket.*; do
            [ -e "$ticket" ] && printf 'ticket %s\n' "${ticket##*/ticket.}"
        done
        for sign in waiting over suspend; do
            [ ! -e "$attempt/$sign" ] || echo $sign
        done
        [ ! -f "$attempt/host" ] || echo "read host $attempt/host"
        [ ! -f "$attempt/beat" ] || echo "read beat $attempt/beat"
        [ -f "$attempt/exit" ] || continue
        echo "read record $attempt/exit"
        # The results are fetched next, and `tar` does not open a file that it believes to be empty.
        for result in "$attempt/stdout" "$attempt/stderr" "$attempt/work"; do
            [ -p "$result" ] || revalidate "$result"
        done
    done
    echo listed
}

# has_record ATTEMPT reads the exit record, since NFS may have cached its size while it was empty.
has_record() { revalidate "$1" && { read -r _ <"$1/exit"; } 2>/dev/null; }

# Reports the attempts that left a hint. A hint of an end is kept until the exit record is visible too.
spool_inbox() {
    hints='' news='' count=0
    for hint in inbox/*.*.*; do
        case $hint in inbox/*[!a-z0-9.]*) continue ;; esac
        name=${hint#inbox/} name=${name%.*}
        attempt=${name%.*}/${name#*.}
        case $hint in *.end) has_record "$attempt" || [ ! -d "$attempt" ] || continue ;; esac
        case $hint in *.start) [ -e "inbox/$name.end" ] && has_record "$attempt" ;; *) false ;; esac ||
            news="$news $attempt"
        hints="$hints $hint"
        [ $((count += 1)) -lt 2000 ] || break
    done
    # shellcheck disable=SC2086 # The words are made of tokens and numbers.
    [ -z "$hints" ] || { spool_report $news && rm -f $hints; }
}

# spool_recall ATTEMPT NAME... tries to take the tickets. The report says who won, since `mv` may be wrong on NFS.
spool_recall() {
    recalled=
    while [ $# -gt 0 ]; do
        [ ! -e "$1/ticket.held" ] || mv "$1/ticket.held" "$1/ticket.by.gateway.$2" 2>/dev/null
        mv "$1/ticket.ready" "$1/ticket.by.gateway.$2" 2>/dev/null
        recalled="$recalled $1"
        shift 2
    done
    # shellcheck disable=SC2086 # The words are made of tokens and numbers.
    spool_report $recalled
}

# spool_choose ATTEMPT releases the ticket of a race's winner, so that its runner can claim it.
spool_choose() {
    mv "$1/ticket.held" "$1/ticket.ready" 2>/dev/null || { revalidate "$1" && [ ! -e "$1/ticket.held" ]; }
}

# spool_mark ATTEMPT MARKER
spool_mark() {
    [ -d "$1" ] || return 0
    case $2 in
        run) rm -f "$1/suspend" ;;
        *) true >"$1/$2" ;;
    esac
}

# spool_uploads DAYS names the uploads in which nothing has changed for that long. With 0 it names all.
spool_uploads() {
    for upload in b?????????????; do
        [ -d "$upload" ] || continue
        [ "$1" != 0 ] && [ -n "$(find "$upload" -mtime "-$1" 2>/dev/null | head -n 1)" ] || echo "$upload"
    done
}

# spool_revoke_tickets TOKEN... takes every unclaimed ticket, so that no more of their jobs can start.
spool_revoke_tickets() {
    for upload; do
        for unclaimed in "$upload"/*/ticket.held "$upload"/*/ticket.ready; do
            [ ! -e "$unclaimed" ] || mv "$unclaimed" "${unclaimed%.*}.by.gateway.stray" || [ ! -e "$unclaimed" ] || return
        done
    done
}

# spool_sweep UPLOAD-OR-ATTEMPT... removes them, except attempts whose jobs have submitted others from there.
spool_sweep() {
    unused=
    for swept; do
        case $swept in
            */*) [ -e "$swept/successors" ] || unused="$unused $swept" ;;
            *)
                count_existing "$swept"/[0-9]*/successors
                [ "$count" != 0 ] || { unused="$unused $swept" && continue; }
                for part in "$swept"/*/; do [ -e "$part/successors" ] || unused="$unused ${part%/}"; done
                ;;
        esac
    done
    # shellcheck disable=SC2086 # The words are tokens and numbers.
    [ -z "$unused" ] || spool_remove $unused
}

# spool_remove UPLOAD-OR-ATTEMPT... also removes directories that a job has made unreadable or read-only.
# Neither `rm` nor `find` follows a link, so nothing outside the spool is touched.
# An upload's hints are removed last, since its runners can leave more for as long as it exists.
spool_remove() {
    rm -rf "$@" 2>/dev/null || {
        find "$@" -type d ! -perm -700 -exec chmod u+rwx {} \;
        rm -rf "$@"
    } 2>/dev/null
    hints=
    for path; do
        [ ! -e "$path" ] || echo "$path"
        case $path in */*) ;; *) hints="$hints inbox/$path.*" ;; esac
    done
    # shellcheck disable=SC2086 # The words are patterns made of tokens.
    [ -z "$hints" ] || rm -f $hints
}
