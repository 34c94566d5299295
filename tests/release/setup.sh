#!/bin/sh
# The shells that complete, and git for an install from a URL.
set -eu
# shellcheck source=../packages.sh
. "$(dirname "$0")/../packages.sh"
need zsh fish git
