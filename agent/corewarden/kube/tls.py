"""TLS to the apiserver, by kubectl's rules."""

import ssl
from typing import Any

from urllib3.util import create_urllib3_context


def tls_context(settings: Any) -> ssl.SSLContext:
    """The context for a `kubernetes.client.Configuration`. The chain, dates and name are still verified."""
    context = create_urllib3_context(cert_reqs=ssl.CERT_REQUIRED if settings.verify_ssl else ssl.CERT_NONE)
    # Go asks for no keyUsage and no key identifiers, and MicroK8s and older EKS clusters have none.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    # Go trusts each certificate that it was given, whether or not that is a root.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    # Go accepts RSA keys of 1,024 bits and more. The ciphers stay Python's.
    context.set_ciphers(":".join([*(cipher["name"] for cipher in context.get_ciphers()), "@SECLEVEL=1"]))
    if not (settings.ssl_ca_cert or settings.ca_cert_data):  # urllib3 loads a given CA for each connection.
        context.load_default_certs()
    if settings.cert_file:
        # The empty password keeps OpenSSL from prompting.
        context.load_cert_chain(settings.cert_file, settings.key_file, password="")
    return context
