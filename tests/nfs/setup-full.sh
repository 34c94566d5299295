#!/bin/sh
# Starts the lab's site on real NFS. Needs root; safe to repeat.
exec "$(dirname "$0")/../lab/up.sh" nfs
