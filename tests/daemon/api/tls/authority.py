"""A certificate authority for tests, and RFC 3820 proxies."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

DAY = timedelta(days=1)
# Policy languages, in DER.
FULL, INDEPENDENT, LIMITED = "06082b06010505071501", "06082b06010505071502", "060b2b060104019b5001010109"


class Identity:
    def __init__(self, name, issuer=None, *, critical=(), days=1):
        self.key, self.issuer = ec.generate_private_key(ec.SECP256R1()), issuer
        self.name = x509.Name.from_rfc4514_string(name)
        signer, now = issuer or self, datetime.now(UTC)
        builder = x509.CertificateBuilder(
            signer.name, self.name, self.key.public_key(), x509.random_serial_number()
        )
        builder = builder.not_valid_before(now - 2 * DAY).not_valid_after(now + days * DAY)
        for extension in (x509.BasicConstraints(not issuer, None), *critical):
            builder = builder.add_extension(extension, critical=True)
        self.certificate = builder.sign(signer.key, hashes.SHA256())

    def issue(self, common_name, **settings):
        return Identity(f"CN={common_name},O=Example", self, **settings)

    def host(self):
        names = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
        return self.issue("gateway", critical=[names])

    def proxy(self, policy=FULL, *, name=None, **settings):
        language = bytes.fromhex(policy)
        value = bytes([0x30, len(language) + 2, 0x30, len(language)]) + language
        info = x509.UnrecognizedExtension(x509.ObjectIdentifier("1.3.6.1.5.5.7.1.14"), value)
        return Identity(name or f"CN=1234,{self.name.rfc4514_string()}", self, critical=[info], **settings)

    def revocations(self, *identities):
        now = datetime.now(UTC)
        builder = x509.CertificateRevocationListBuilder().issuer_name(self.name)
        for each in identities:
            entry = x509.RevokedCertificateBuilder(each.certificate.serial_number).revocation_date(now - DAY)
            builder = builder.add_revoked_certificate(entry.build())
        crl = builder.last_update(now - DAY).next_update(now + DAY).sign(self.key, hashes.SHA256())
        return crl.public_bytes(Encoding.PEM)

    @property
    def chain(self):
        """Without the authority's own."""
        above = self.issuer.chain if self.issuer and self.issuer.issuer else b""
        return self.certificate.public_bytes(Encoding.PEM) + above

    @property
    def private(self):
        return self.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
