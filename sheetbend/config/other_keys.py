"""Our spelling of the keys of Unbound, dnsmasq, AdGuard Home, Blocky and systemd-resolved."""

import re

OURS = {
    'listen = ["127.0.0.1:53", "tls://127.0.0.1:853"]': """
        interface listen-address bind-hosts port ports tls-port https-port quic-port port-dns-over-tls port-https
        port-dns-over-quic DNSStubListener DNSStubListenerExtra""",
    'allow = ["192.168.1.0/24"]': "access-control allowed-clients local-service",
    'deny = ["203.0.113.0/24"]': "disallowed-clients blackhole",
    'cookie_secret_file = "FILE"': "cookie-secret",
    '[tls] ticket_secret_file = "FILE"': "tls-session-ticket-keys",
    "workers = 2": "num-threads threads",
    'user = "NAME"': "username",
    'state_dir = "FOLDER"': "directory",
    'include = ["FOLDER"]': "conf-dir conf-file include-toplevel includes",
    '[[forward]] with zone = "." and upstreams = ["tls://192.0.2.53#dns.example.net"]': """
        server servers dns upstream upstreams upstream-dns fallback-dns forwarders forward-zone forward-addr
        forward-host forward-tls-upstream DNSOverTLS rev-server conditional local-ptr-upstreams Domains""",
    '[[forward]] with bootstrap = ["192.0.2.1"]': "bootstrap-dns",
    '[[forward]] with strategy = "fastest"': "upstream-mode all-servers strict-order",
    '[[forward]] with ca_file = "FILE"': "tls-cert-bundle",
    '[[stub]] with zone = "corp.example" and servers = ["192.0.2.10"]': "stub-zone stub-addr",
    '[tls] cert = "FILE"': "tls-service-pem certificate-path cert-file certificate",
    '[tls] key = "FILE"': "tls-service-key private-key-path key-file private-key",
    "[cache] size = BYTES": "cache-size msg-cache-size rrset-cache-size max-items-count",
    "[cache] min_ttl = SECONDS": "cache-min-ttl min-cache-ttl cache-ttl-min min-time",
    "[cache] min_negative_ttl = SECONDS": "cache-min-negative-ttl",
    "[cache] max_ttl = SECONDS": "cache-max-ttl max-cache-ttl cache-ttl-max max-time",
    "[cache] serve_stale = SECONDS": """
        serve-expired serve-expired-ttl use-stale-cache cache-optimistic StaleRetentionSec""",
    "[cache] prefetch = true": "prefetching",
    '[cache] shared = "redis://HOST"': "redis redis-server-host cachedb",
    "[dnssec] validate = true": "enable-dnssec module-config",
    '[dnssec] negative_anchors = ["corp.example"]': "domain-insecure",
    '[dnssec] trust_anchors = "FILE"': "trust-anchor trust-anchor-file auto-trust-anchor-file",
    "[recursion] ipv4 = true": "do-ip4",
    "[recursion] ipv6 = true": "do-ip6",
    '[local] records = ["nas.lan A 192.168.1.5"]': "local-data local-zone address host-record cname rewrites customDNS",
    '[local] hosts = ["FILE"]': "addn-hosts hosts-file ReadEtcHosts",
    '[local] zones = ["FILE"]': "auth-zone zonefile",
    '[local] blocklists = ["FILE or URL"]': "filters user-rules denylists blacklists adlists blocking",
    '[local] allowlists = ["FILE or URL"]': "whitelist-filters whitelists",
    "[local] null_address = true": "blocking-mode block-type",
    "[local] rebinding_protection = true": "private-address stop-dns-rebind",
    '[local] rebinding_exceptions = ["corp.example"]': "private-domain rebind-domain-ok",
    "[limits] queries_per_second = 100": "ratelimit ip-ratelimit",
    '[proxy] headers_from = ["10.0.0.1"]': "trusted-proxies",
    '[admin] listen = "127.0.0.1:8080"': "prometheus metrics",
    "[log] queries = true": "log-queries query-log",
    '[log] level = "debug"': "verbosity log-level",
}


def plain(key: str) -> str:
    """Drops what differs between spellings of one key: letter case, hyphens and underscores."""
    return re.sub(r"[-_]", "", key.lower())


def our_spelling(key: str) -> str | None:
    """Returns what to write in place of another resolver's key, if we know that key."""
    return next((ours for ours, theirs in OURS.items() if plain(key) in plain(theirs).split()), None)


def advice_for_line(lines: list[str]) -> str:
    """Returns advice on a line that is not TOML, if it seems to come from another resolver's file."""
    word = re.match(r"\s*([\w-]+)\s*([:=]|$)", "".join(lines))
    if word and word[0].strip() == "server:":
        return "; this looks like Unbound's file, and `sheetbend init` writes one of ours"
    ours = word and our_spelling(word[1])
    return f"; for {word[1]}, write {ours}" if word and ours else ""
