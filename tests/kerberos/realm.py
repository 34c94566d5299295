"""A private MIT Kerberos realm, whose KDC listens on a loopback port. See setup-full.sh."""

import os
import socket
import subprocess
from contextlib import contextmanager, suppress

from tests.cli.driver import until
from tests.sshd.server import free_port

_CONFIG = """
[libdefaults]
default_realm = LAB.TEST
dns_lookup_kdc = false
dns_canonicalize_hostname = false
qualify_shortname = ""
rdns = false
udp_preference_limit = 1
clockskew = 2
default_keytab_name = {directory}/host.keytab
default_rcache_name = none:

[realms]
LAB.TEST = {{
    kdc = 127.0.0.1:{port}
    kdc_listen = 127.0.0.1:{port}
    kdc_tcp_listen = 127.0.0.1:{port}
    database_name = {directory}/principals
    key_stash_file = {directory}/stash
}}

[logging]
default = FILE:{directory}/log
"""


class Realm:
    def __init__(self, directory):
        self.port, self._directory = free_port(), directory
        self.config = directory / "krb5.conf"
        self.config.write_text(_CONFIG.format(directory=directory, port=self.port))
        self.env = os.environ | dict.fromkeys(("KRB5_CONFIG", "KRB5_KDC_PROFILE"), str(self.config))
        self.run("kdb5_util", "create", "-s", "-P", "master")
        self.run("kadmin.local", "addprinc", "-randkey", "host/localhost")
        self.run("kadmin.local", "ktadd", "host/localhost")

    def run(self, *command, **settings):
        subprocess.run(command, env=self.env, check=True, capture_output=True, **settings)

    def add_user(self, name):
        self.run("kadmin.local", "addprinc", "-pw", "secret", name)

    def kinit(self, name, cache, lifetime="1h"):
        self.run("kinit", "-c", cache, "-l", lifetime, name, input=b"secret\n")

    def is_valid(self, cache):
        """A server accepts a ticket for `clockskew` seconds after its end."""
        return subprocess.run(["faketime", "-f", "-4", "klist", "-s", cache], env=self.env).returncode == 0

    def answers(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
        return False


@contextmanager
def running_realm(directory):
    realm = Realm(directory)
    with subprocess.Popen(["krb5kdc", "-n"], env=realm.env, stderr=subprocess.DEVNULL) as kdc:
        try:
            until(realm.answers)
            yield realm
        finally:
            kdc.kill()
