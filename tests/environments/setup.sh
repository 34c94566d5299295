#!/bin/sh
# Installs skopeo, a registry and Apptainer, which `centre` gets as a module. Needs root; safe to repeat.
set -eu
# shellcheck source=../packages.sh
. "$(dirname "$0")/../packages.sh"

need skopeo docker-registry busybox
command -v micromamba >/dev/null || { echo "the tests need micromamba on the PATH; install it" >&2 && exit 1; }

umask 022
prefix=/opt/broker-lab-apptainer
[ -e $prefix/ready ] || {
    rm -rf $prefix
    MAMBA_REGISTER_ENVS=false micromamba create -q -y -p $prefix --override-channels -c conda-forge apptainer=1.4.5
    touch $prefix/ready
}

# The site sees none of this machine's files, and forgets its own when it is rebuilt.
centre=${LAB_DIR:-/var/tmp/broker-lab}/centre
module=/opt/modulefiles/apptainer/1.4.5.lua
[ -e "$centre/ready" ] || exit 0
"$centre/enter" touch /etc/resolv.conf # Apptainer 1.4 builds no image without it.
"$centre/enter" test -e $module || {
    tar -C / -cf - "${prefix#/}" | "$centre/enter" tar -C / -xf -
    echo "prepend_path(\"PATH\", \"$prefix/bin\")" | "$centre/enter" install -D -m 644 /dev/stdin $module
}
