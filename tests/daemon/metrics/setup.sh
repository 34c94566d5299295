#!/bin/sh
# Prepares this machine for the tests of the units and the metrics. Needs root; safe to repeat.
# No service is enabled or started: Prometheus is only unpacked, and systemd comes without
# systemd-sysv, which is what would make it the machine's init.
set -eu
# shellcheck source=../../packages.sh
. "$(dirname "$0")/../../packages.sh"

prometheus=/var/tmp/broker-prometheus
need systemd

if [ ! -d "$prometheus" ]; then
    apt update
    download=$(mktemp -d "$prometheus.XXXXXX")
    trap 'rm -rf "$download"' EXIT
    chmod 755 "$download"
    cd "$download"
    apt -o APT::Sandbox::User=root download prometheus
    dpkg-deb --extract prometheus_*.deb unpacked
    mv unpacked "$prometheus"
fi
