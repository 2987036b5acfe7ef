"""Certificates from an authority (RFC 8555). Each visit to it is a short process, so the server loads no library."""

NO_CERTIFICATE = "No new certificate could be obtained"
