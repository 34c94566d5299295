#!/bin/sh
# Installs MIT Kerberos, of which the tests start private KDCs. Needs root; safe to repeat.
set -eu
# shellcheck source=../packages.sh
. "$(dirname "$0")/../packages.sh"

need krb5-kdc krb5-admin-server krb5-user faketime
