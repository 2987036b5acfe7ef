"""Certificates from an authority (RFC 8555).

The `Renewer` decides when to act, and stores the results. Each attempt to obtain a certificate runs in a short-lived
child process, so the server itself loads no ACME library.
"""

NO_CERTIFICATE = "No new certificate could be obtained"
