# shellcheck shell=sh disable=SC2154
# These functions unpack a job's inputs on its node, and find out afterwards which are unchanged. They run in the
# attempt's directory. Their names begin with broker_, since this shell becomes the job.
broker_packs=${PWD%/*}/packs

# broker_range PACK BLOCKS BYTES skips BLOCKS blocks of the pack and prints the next BYTES bytes.
broker_range() {
    { dd bs=512 skip="$2" count=0 2>/dev/null && head -c "$3"; } <"$broker_packs/$1"
}

# broker_extract DIRECTORY BYTES PACK... unpacks what `broker_ranges` prints. A pack that a purge has cut short
# could still give a well-formed archive, so the sizes are checked too.
broker_extract() {
    [ -d "$1" ] || mkdir -p "$1" || return
    broker_said=$(
        exec 3>&1 2>&1
        cd "./$1" && umask 0 || exit
        { broker_ranges || echo failed >&3; } | LC_ALL=C TAR_OPTIONS='' tar xof - || echo failed
    ) || return
    case $broker_said in
        *failed*)
            printf '%s\n' "$broker_said" >&2 # On a full disk this fails too, so nothing depends on it.
            return 1
            ;;
    esac
    broker_size=$2
    shift 2
    # shellcheck disable=SC2046 # The last two words of `wc` are the total and a name.
    set -- $(cd "$broker_packs" && wc -c "$@")
    [ $# -ge 2 ] && shift $(($# - 2)) && [ "$1" = "$broker_size" ]
}

# broker_touch DIRECTORY TIME STAMP NAME... sets the files' times. STAMP is TIME for a `touch` without fractions.
broker_touch() (
    cd "./$1" || exit
    time=$2 stamp=$3
    shift 3
    touch -c -d "$time" "$@" 2>/dev/null || TZ=UTC0 touch -c -t "$stamp" "$@"
)

# On a full disk the cache is deleted to make room. This upload has its own links to the packs that it needs.
# shellcheck source=/dev/null
broker_unpack() {
    . ./unpack && return
    case ${broker_said:-} in *'No space left'* | *'uota exceeded'* | *'rote only'*) ;; *) return 1 ;; esac
    broker_step setup 'its inputs could not be unpacked, since the disk is full'
    rm -rf ../../cache
    . ./unpack
}

# broker_place link|copy|move FROM TO gives the job an input that was at the site already.
broker_place() {
    [ -e "$2" ] || { echo "broker: $2 is missing on this node" >&2 && return 1; }
    mkdir -p "${3%/*}" || return
    if [ "$1" = link ]; then
        ! exists "$3" || { echo "broker: another input has taken the name of the data set $3" >&2 && return 1; }
        ln -s "$2" "$3"
    elif [ -d "$2" ] && [ -d "$3" ]; then
        cp -R "$2/." "$3"
    elif [ "$1" = move ]; then
        mv -f "$2" "$3"
    else
        cp -Rf "$2" "$3"
    fi
}

# broker_count_files -H|-L LINK FILES notices a purge that came while the job was queued.
broker_count_files() {
    [ $(($(find "$1" "$2" ! -type d -print0 | LC_ALL=C tr -cd '\0' | wc -c))) -lt "$3" ] || return 0
    broker_step setup "the data set ${2#work/} lost files while the job was queued; \`broker retry\` has it mended"
    return 1
}

# Prints a status line for each file, which any write to the file changes. It needs GNU's `find`.
broker_status_lines() {
    LC_ALL=C find work ! -path '*
*' -printf '%i %s %T@ %C@ %p\n'
}

# broker_list_inputs SLEEPS LAYER... writes `listing`. Without that, all inputs are sent back and compared at home.
# A write within the same tick of the file system's clock would not show, so the job starts in a later tick.
broker_list_inputs() {
    broker_sleeps=$1
    shift
    true >ticked && broker_status_lines >listing.new 2>/dev/null || return 0
    until echo "$@" >layers && [ -n "$(find layers -newer ticked)" ]; do
        [ $((broker_sleeps -= 1)) -ge 0 ] && sleep 0.01 || return 0
    done
    mv listing.new listing || true
}

# Writes `unchanged`, with one path on each line. It runs on the node, since NFS may show other hosts an old status.
# A large file with a new status and its old size is compared with its pack.
broker_find_unchanged() {
    set --
    read -r numbers <layers || return
    for layer in $numbers; do set -- "$@" "../layers/$layer.originals"; done
    broker_status_lines | LC_ALL=C awk '
        function path(fields, rest) { rest = $0; while (fields--) sub(/^[^ ]* /, "", rest); return rest }
        FILENAME ~ /originals$/ { size[name = path(3)] = $3; original[name] = $0; next }
        FILENAME == "listing" { listed[$0]; next }
        $0 in listed { print path(4); next }
        (name = path(4)) in size && size[name] == $2 { print original[name] >"doubts" }
    ' "$@" listing - >unchanged.new && mv unchanged.new unchanged && [ -e doubts ] || return
    while IFS= read -r doubt; do
        pack=${doubt%% *} doubt=${doubt#* }
        blocks=${doubt%% *} doubt=${doubt#* }
        bytes=${doubt%% *} path=${doubt#* }
        [ -f "$path" ] && [ ! -L "$path" ] && broker_range "$pack" "$blocks" "$bytes" | cmp -s - "$path" &&
            printf '%s\n' "$path"
    done <doubts >alike.new
    mv alike.new alike
}

# Moves the inputs from the spool into the current directory, which is the user's own. Each file arrives by a
# rename, so no other job reads half of it.
broker_move_inputs() {
    broker_part=.broker-part-${broker_attempt##*/}-$(basename "${broker_attempt%/*}")
    mv "$broker_attempt/inputs" "$broker_part" && broker_merge "$broker_part" .
    set -- $?
    rm -rf "$broker_part"
    return "$1"
}

# broker_merge FROM TO uses `mv FILE DIRECTORY/`, which cannot nest a directory in one that another job just made.
broker_merge() (
    for from in "$1"/* "$1"/.[!.]* "$1"/..?*; do
        exists "$from" || continue
        to=$2/${from##*/}
        if [ -d "$from" ] && [ ! -L "$from" ]; then
            [ -d "$to" ] || ! exists "$to" || broker_set_aside mv "$to" || exit
            { [ ! -d "$to" ] && mv "$from" "$2/" 2>/dev/null; } || { [ -d "$to" ] && broker_merge "$from" "$to"; } || exit
        elif ! exists "$to"; then
            mv -f "$from" "$2/" || exit
        elif ! broker_is_same "$from" "$to"; then
            # A link or a copy leaves the name in place, for the jobs that are reading it at this moment.
            { [ -f "$to" ] && [ ! -L "$to" ] && { broker_set_aside ln "$to" || broker_set_aside 'cp -p' "$to"; }; } ||
                broker_set_aside mv "$to" || exit
            mv -f "$from" "$2/" || exit
        fi
    done
)

broker_is_same() {
    if [ -L "$1" ]; then [ "$(readlink "$1")" = "$(readlink "$2")" ]; else [ -f "$2" ] && cmp -s "$1" "$2"; fi
}

# broker_set_aside COMMAND PATH keeps the file at PATH under another name, unless another job has moved it.
broker_set_aside() {
    aside=$2.before-$BROKER_JOB_ID number=1
    while exists "$aside"; do aside=$2.before-$BROKER_JOB_ID-$((number += 1)); done
    if $1 "$2" "$aside" 2>/dev/null; then
        echo "broker: an input replaces $2, which is kept as $aside" >&2 || true
    else
        ! exists "$2"
    fi
}
