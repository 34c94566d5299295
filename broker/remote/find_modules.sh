# shellcheck shell=sh
# Defines `module` in a shell that has a login's variables, but not its functions.
broker_find_modules() {
    for broker_file in "${MODULESHOME:-/nonexistent}/init/sh" /etc/profile.d/*lmod.sh /etc/profile.d/*modules.sh; do
        command -v module >/dev/null && break
        # shellcheck disable=SC1090
        [ -r "$broker_file" ] && command . "$broker_file"
    done
}
