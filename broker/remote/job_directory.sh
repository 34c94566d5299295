# shellcheck shell=sh
# These functions read a job's directory on the login node, and write nothing. job_directory.py names their statuses.

# job_enter BASE PATH... enters the first of these paths in BASE that exists, and sets `top` to where it belongs.
job_enter() {
    cd -P "$1" || exit 70
    base=$PWD
    shift
    for top; do
        top=${base%/}/$top
        cd -P "$top" 2>/dev/null && return
    done
    exit 70
}

# job_confine sets `path` to its real form, which must lie in `top`. The dot protects a name that ends in a newline.
job_confine() {
    path=$(readlink -f "$path" && echo .) && path=${path%?.} || exit 71
    case $path/ in "$top"/*) ;; *) exit 72 ;; esac
}

# Prints the mode, size, time and name of each entry. A name has no slash, so a slash can end it.
job_list() {
    [ -e "$path" ] || [ -L "$path" ] || exit 71
    stat -c %f / >/dev/null || exit
    if [ -d "$path" ]; then
        [ -r "$path" ] && cd "$path" || exit 74
        find . ! -name . -prune -exec stat -c '%f %s %Y %n/' {} + 2>/dev/null # Files may vanish meanwhile.
    else
        cd "${path%/*}/" && stat -c '%f %s %Y %n/' "./${path##*/}"
    fi
    return 0
}

# job_read OFFSET SIZE prints the offset on a line, and then the bytes. The offset is 0 if the file is shorter.
job_read() {
    [ -e "$path" ] || exit 71
    [ -f "$path" ] || exit 73
    [ -r "$path" ] || exit 74
    [ "$1" = 0 ] || [ "$(tail -c "+$1" <"$path" | head -c 1 | wc -c)" -eq 1 ] || set -- 0 "$2"
    echo "$1"
    tail -c "+$(($1 + 1))" <"$path" | head -c "$2"
}

# job_archive ATTEMPT PATH... archives these paths. Inputs are left out if the runner has marked their arrival.
job_archive() {
    mark=$1/ticked
    [ -e "$1/listing" ] || mark=
    shift
    for path; do
        [ -e "$path" ] || continue
        find "$path" -name __pycache__ -prune -o ${mark:+-cnewer "$mark"} \( -type f -o -type l \) -print0
    done | TAR_OPTIONS=${spool_tar_options:?} xargs -0 sh -c '[ $# = 0 ] || exec tar cf - --no-recursion "$@"' sh
}
