#!/bin/sh
# Notes the connection and the command, and runs the next one of that name in PATH.
echo "$SSH_CONNECTION ${0##*/} $*" >>"${0%/*}/calls"
PATH=${PATH#*"${0%/*}":}
exec "${0##*/}" "$@"
