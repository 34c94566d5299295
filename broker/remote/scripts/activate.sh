# shellcheck shell=sh disable=SC2154,SC2034
# These functions put a job into its environment. Their names begin with broker_, since this shell becomes the job.

# broker_find_environment NAME follows the spool's hold, so that a later build does not change what this job sees.
broker_find_environment() {
    broker_arch=$(uname -m)
    broker_environment=../../environments/$1-$broker_arch
    revalidate ../../environments && revalidate "$broker_environment"
    [ -e "$broker_environment/current/seal" ] && cd -P "$broker_environment/current/prefix" || return
    broker_environment=$PWD
    cd "$broker_attempt" || return
    # The site's own Python packages would not fit this one.
    unset PYTHONHOME PYTHONPATH VIRTUAL_ENV
    export PYTHONNOUSERSITE=1
}

broker_activate() {
    export CONDA_PREFIX="$broker_environment" PATH="$broker_environment/bin:$PATH"
    for broker_file in "$broker_environment"/etc/conda/activate.d/*.sh; do
        # shellcheck source=/dev/null
        [ ! -r "$broker_file" ] || . "$broker_file" </dev/null
    done
    return 0
}

# broker_choose_python PROGRAM chooses the environment's Python for a script, whichever one its #! line names.
broker_choose_python() {
    broker_python='' broker_options=''
    [ -f "$1" ] && [ -e "$broker_environment/bin/python" ] || return 0
    broker_line=$(head -c 256 <"$1" | tr -d '\0\r' | head -n 1)
    case "$broker_line " in
        '#!'*'uv run'*) ;;
        '#!'*[/\ ]python[0-9\ ]*) case $broker_line in *python*' -'*) broker_options=-${broker_line#*python* -} ;; esac ;;
        '#!'*) return 0 ;;
        *) case $1 in *.py) ;; *) return 0 ;; esac ;;
    esac
    broker_python=$broker_environment/bin/python
}

# In a container a #! line counts, since it may choose among the image's interpreters.
broker_choose_image_python() {
    broker_python=python3
    [ ! -x "$1" ] || [ "$(head -c 2 <"$1")" != '#!' ] || broker_python=
}

# broker_find_runtime SET-UP sets broker_runtime. SET-UP is the site's `software` line for it, or empty.
broker_find_runtime() {
    [ -z "$1" ] || { broker_find_modules; eval "$1" </dev/null; } || return
    broker_has_runtime && return
    broker_find_modules
    for broker_module in apptainer singularity Apptainer Singularity singularityce; do
        module load $broker_module </dev/null >/dev/null 2>&1 && broker_has_runtime && return
    done
    echo "it has no apptainer or singularity, as a command or a module;" \
        "say how to load one as \`software.apptainer\` in the site's settings" >&2
    return 1
}

broker_has_runtime() {
    for broker_runtime in apptainer singularity; do
        command -v $broker_runtime >/dev/null && return
    done
    return 1
}

# broker_pass NAME... makes these variables win over the image's own.
broker_pass() {
    case $broker_runtime in apptainer) broker_prefix=APPTAINER ;; *) broker_prefix=SINGULARITY ;; esac
    export "${broker_prefix}_NO_EVAL=1" # Otherwise the values would be run through a shell.
    for broker_name; do eval "export ${broker_prefix}ENV_$broker_name=\"\$$broker_name\""; done
}

# broker_bind PATH [ro] adds to the quoted words in broker_binds. Only newer versions have --mount, but --bind
# cannot take a comma or a colon.
broker_bind() {
    case $1 in
        *[,:\"]*)
            broker_path=$(printf %s "$1" | sed 's/"/""/g')
            set -- --mount "type=bind,\"src=$broker_path\",\"dst=$broker_path\"${2:+,$2}"
            ;;
        *) set -- --bind "$1:$1${2:+:$2}" ;;
    esac
    eval "broker_bind_$((broker_bind_count += 1))=\$2"
    broker_binds="$broker_binds $1 \"\$broker_bind_$broker_bind_count\""
}

# broker_plan_binds DATA-SET... makes the upload, the job's directory and the data sets visible.
broker_plan_binds() {
    broker_binds='' broker_bind_count=0
    broker_bind "${broker_attempt%/*}"
    case $PWD in "$broker_attempt"/*) ;; *) broker_bind "$PWD" ;; esac
    for broker_name; do
        broker_target=$(readlink "./$broker_name") && broker_bind "$broker_target" ro || return
    done
}

# Without its setuid part, Apptainer mounts an image with FUSE. Where users have no FUSE, it must unpack the image.
broker_allow_for_missing_fuse() {
    [ "$broker_runtime" != apptainer ] || [ -w /dev/fuse ] || apptainer buildcfg | grep -q SUID_INSTALL=1 ||
        export APPTAINER_UNSQUASH=1
}

broker_gpu_option() {
    if [ -e /dev/kfd ] && [ ! -e /dev/nvidiactl ]; then echo --rocm; else echo --nv; fi
}
