"""TLS to the apiserver, by the rules that kubectl goes by."""

import ssl
from typing import Any

from urllib3.util import create_urllib3_context


def tls_context(settings: Any) -> ssl.SSLContext:
    """For a `kubernetes.client.Configuration`. The chain, the dates and the name are verified as ever."""
    context = create_urllib3_context(cert_reqs=ssl.CERT_REQUIRED if settings.verify_ssl else ssl.CERT_NONE)
    # Go asks for no keyUsage and no key identifiers, and MicroK8s and older EKS clusters have none.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    # It trusts each certificate that it was given, whether or not that is a root.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    # It takes RSA keys from 1,024 bits. The ciphers stay Python's.
    context.set_ciphers(":".join([*(cipher["name"] for cipher in context.get_ciphers()), "@SECLEVEL=1"]))
    if not (settings.ssl_ca_cert or settings.ca_cert_data):  # urllib3 loads those for each connection
        context.load_default_certs()
    if settings.cert_file:
        context.load_cert_chain(settings.cert_file, settings.key_file, password="")  # never prompt
    return context
