#!/bin/sh
# Prepares this machine for the tests that start a private sshd. Needs root; safe to repeat.
# It installs packages, and adds the accounts broker-ssh-*, /etc/pam.d/broker-sshd-* and
# /var/lib/broker-sshd. The accounts have no password and no key, so no other sshd lets them in.
set -eu
# shellcheck source=../packages.sh
. "$(dirname "$0")/../packages.sh"

need openssh-server openssh-client zsh tcsh fish mksh busybox libarchive-tools faketime procps \
    libpam-oath oathtool environment-modules
base=/var/lib/broker-sshd

mkdir -p /run/sshd "$base/busybox"
chmod 755 "$base" "$base/busybox"
for applet in $(busybox --list); do
    [ -e "$base/busybox/$applet" ] || ln -s "$(command -v busybox)" "$base/busybox/$applet"
done

for shell in bash dash zsh tcsh fish; do
    id "broker-ssh-$shell" >/dev/null 2>&1 ||
        useradd --system --no-create-home --home-dir "$base" --password '*' \
            --shell "$(command -v "$shell")" "broker-ssh-$shell"
done

# Each test sets its own password and seed under secrets/, and reads there how many answers arrived.
install -d -m 700 "$base/secrets"
cat >"$base/check-password" <<EOF
#!/bin/sh
echo try >>$base/secrets/tries
[ "\$(tr -d '\\000')" = "\$(cat $base/secrets/password)" ]
EOF
chmod 755 "$base/check-password"

# sshd takes the name of its PAM service from the name that it is started by.
service() {
    ln -sf /usr/sbin/sshd "$base/broker-sshd-$1"
    printf '%s\n' "auth requisite pam_exec.so quiet expose_authtok $base/check-password" "$2" \
        'auth required pam_permit.so' 'account required pam_permit.so' 'session required pam_permit.so' \
        >"/etc/pam.d/broker-sshd-$1"
}
service password ''
service code "auth requisite pam_oath.so usersfile=$base/secrets/users.oath window=1 digits=6"
