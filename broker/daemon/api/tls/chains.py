"""Find the distinguished name in a chain of certificates that OpenSSL has verified."""

import re
import ssl
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from cryptography import x509
from cryptography.x509.oid import NameOID

from broker.model.errors import ForbiddenError

_PROXY_INFO = x509.ObjectIdentifier("1.3.6.1.5.5.7.1.14")
# ProxyCertInfo of RFC 3820 in DER: perhaps a path length, then the policy language id-ppl-inheritAll alone.
_INHERITS_ALL = re.compile(
    rb"\x30.(\x02(\x01.|\x02..))?\x30\x0a\x06\x08\x2b\x06\x01\x05\x05\x07\x15\x01", re.DOTALL
)
_LABELS = {
    NameOID.EMAIL_ADDRESS: "emailAddress",
    NameOID.SERIAL_NUMBER: "serialNumber",
    NameOID.GIVEN_NAME: "GN",
    NameOID.SURNAME: "SN",
    NameOID.TITLE: "title",
}


def verified_chain(tls: Any) -> list[x509.Certificate]:
    """Return the certificates from the peer's own up to the authority's."""
    if hasattr(ssl.SSLObject, "get_verified_chain"):
        return [x509.load_der_x509_certificate(each) for each in tls.get_verified_chain()]
    # Python 3.13 made public what has been there since 3.10.
    chain = tls._sslobj.get_verified_chain()
    return [x509.load_pem_x509_certificate(each.public_bytes().encode()) for each in chain]


def identity_of(chain: Sequence[x509.Certificate]) -> str:
    """Return the subject of the first certificate that is not a proxy. A proxy is known by its extension."""
    if any(each.not_valid_after_utc < datetime.now(UTC) for each in chain):
        raise ForbiddenError("your certificate or proxy has expired; renew it")
    for certificate in chain:
        info = next((each.value for each in certificate.extensions if each.oid == _PROXY_INFO), None)
        if info is None:
            break
        if not _INHERITS_ALL.fullmatch(info.public_bytes()):
            raise ForbiddenError(
                "a limited, independent or restricted proxy cannot use this service; make a full one"
            )
    return _slash_form(certificate.subject)


def _slash_form(name: x509.Name) -> str:
    pairs = [(_LABELS.get(each.oid, each.rfc4514_attribute_name), str(each.value)) for each in name]
    for _, value in pairs:
        if re.search(r"/[\w.]+=", value):
            raise ForbiddenError(f"{value!r} in your certificate could be read as two names; get another")
    return "".join(f"/{label}={value}" for label, value in pairs)
