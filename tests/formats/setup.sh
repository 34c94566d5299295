#!/bin/sh
# Install the reference parsers that test_rsl_references.py compares ours with. Needs root; safe to repeat.
set -eu
# shellcheck source=../packages.sh
. "$(dirname "$0")/../packages.sh"

need libglobus-rsl2 python3-nordugrid-arc nordugrid-arc-plugins-needed
