# shellcheck shell=sh
# What the set-up scripts share.

apt() { DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 "$@"; }

# installed PACKAGE...
installed() { [ "$(dpkg-query -W -f '${db:Status-Status}\n' "$@" 2>/dev/null | grep -cx installed)" -eq $# ]; }

# need PACKAGE...
need() {
    ! installed "$@" || return 0
    # Packages must not start daemons of their own, which would listen on every interface.
    [ -e /usr/sbin/policy-rc.d ] || printf '#!/bin/sh\nexit 101\n' | install /dev/stdin /usr/sbin/policy-rc.d
    apt update
    apt install -y --no-install-recommends "$@"
}
