#!/bin/sh
# Installs the browser in which the slow tests open `broker web`. Needs root; safe to repeat.
set -eu
# shellcheck source=../packages.sh
. "$(dirname "$0")/../packages.sh"

need chromium chromium-driver fonts-inter
