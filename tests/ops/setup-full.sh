#!/bin/sh
# Installs the browser in which the slow tests open `broker web`. Needs root; safe to repeat.
set -eu

if ! command -v chromium >/dev/null || ! command -v chromedriver >/dev/null; then
    export DEBIAN_FRONTEND=noninteractive
    apt-get -q -o DPkg::Lock::Timeout=600 update
    apt-get -q -o DPkg::Lock::Timeout=600 install -y --no-install-recommends chromium chromium-driver fonts-inter
fi
