#!/bin/sh
# Install what tests/drmaa/java needs; tests/drmaa/setup.sh fetches its JUnit cases. Needs root; safe to repeat.
set -eu
# shellcheck source=../../packages.sh
. "$(dirname "$0")/../../packages.sh"

need openjdk-17-jdk-headless junit libdrmaa1.0-java python3
