"""Made-up settings of Pi-hole 6 and AdGuard Home, with those of their columns and keys that matter to an import."""

import sqlite3
import sys
from contextlib import closing
from pathlib import Path

PIHOLE_TOML = """
[dns]
  upstreams = ["{upstream}", "unbound-container"]
  hosts = ["192.168.1.5 nas.lan files.lan", "fd00::5 NAS.lan", "192.168.1.60 tv", "nonsense"]
  cnameRecords = ["photos.lan,music.lan,nas.lan,300", "files.lan,nas.lan"]
  revServers = ["true,192.168.2.0/23,{router},fritz.box", "false,10.0.0.0/8,10.0.0.1,old"]
  expandHosts = true
  port = {port}
  [dns.domain]
    name = "lan"
  [dns.blocking]
    active = true
    mode = "NULL"
[dhcp]
  active = true
  hosts = ["02:00:00:00:00:09,192.168.1.9,printer,24h"]
[misc]
  dnsmasq_lines = ["address=/dev.lan/192.168.1.7", "dhcp-option=6,192.168.1.2"]
"""
GRAVITY = r"""
CREATE TABLE "group" (id INTEGER PRIMARY KEY, enabled BOOLEAN, name TEXT);
INSERT INTO "group" VALUES (0, 1, 'Default'), (1, 1, 'Kids'), (2, 1, 'No ads?'), (3, 0, 'Off');

CREATE TABLE client (id INTEGER PRIMARY KEY, ip TEXT, comment TEXT);
CREATE TABLE client_by_group (client_id INTEGER, group_id INTEGER);
INSERT INTO client VALUES (1, '192.168.1.30', 'Tablet'), (2, '192.168.1.31', NULL), (3, '192.168.9.0/24', 'Guests'),
    (4, '192.168.9.4', 'Tablet'), (5, '02:00:00:00:00:AB', 'Phone'), (6, 'tv.lan', ''), (7, ':wlan0', ''),
    (8, '192.168.1.32', 'Work');
INSERT INTO client_by_group VALUES (1, 0), (1, 1), (2, 1), (3, 2), (4, 0), (5, 0), (5, 1), (6, 1), (7, 1), (8, 3);

CREATE TABLE adlist (id INTEGER PRIMARY KEY, address TEXT, enabled BOOLEAN, comment TEXT, type INTEGER);
CREATE TABLE adlist_by_group (adlist_id INTEGER, group_id INTEGER);
CREATE TABLE gravity (domain TEXT, adlist_id INTEGER);
CREATE TABLE antigravity (domain TEXT, adlist_id INTEGER);
INSERT INTO adlist VALUES (1, 'https://{lists}/ads', 1, 'Ads', 0), (2, 'http://{lists}/games', 1, NULL, 0),
    (3, 'https://{lists}/off', 0, '', 0), (4, 'https://{lists}/good', 1, '', 1),
    (5, 'https://{lists}/nobody', 1, '', 0);
INSERT INTO adlist_by_group VALUES (1, 0), (2, 1), (3, 0), (4, 0);
INSERT INTO gravity VALUES ('ads.example', 1), ('||tree.example^', 1), ('shop.example', 1), ('good.example', 1),
    ('game.example', 2), ('off.example', 3), ('nobody.example', 5);
INSERT INTO antigravity VALUES ('good.example', 4), ('both.example', 4);

CREATE TABLE domainlist (id INTEGER PRIMARY KEY, type INTEGER, domain TEXT, enabled BOOLEAN);
CREATE TABLE domainlist_by_group (domainlist_id INTEGER, group_id INTEGER);
INSERT INTO domainlist VALUES (1, 0, 'shop.example', 1), (2, 1, 'exact.example', 1), (3, 3, '^Ads[0-9]+\.', 1),
    (4, 3, '(\.|^)social\.example$', 1), (5, 0, 'school.social.example', 1), (6, 1, 'disabled.example', 0),
    (7, 3, '^v6\.;querytype=AAAA', 1), (8, 3, '^keep;invert', 1), (9, 2, '^ads1\.', 1), (10, 1, 'ads1.example', 1),
    (11, 1, 'both.example', 1), (12, 3, '^(a)\1', 1), (13, 3, '^x[[:digit:]]\.', 1);
INSERT INTO domainlist_by_group VALUES (1, 0), (2, 0), (3, 0), (4, 1), (5, 0), (6, 0), (7, 0), (8, 0), (9, 0), (10, 0),
    (11, 0), (12, 0), (13, 0);
"""
ADGUARD_YAML = """
users:
  - name: admin
    password: $2y$10$madeup
dns:
  bind_hosts:
    - {host}
  port: {port}
  upstream_dns:
    - '# ours'
    - {upstream}
    - '[/corp.example/other.example/]{router}'
    - '[/www.corp.example/]#'
    - sdns://AQcAAAAAAAAADjE5Mi4wLjIuMTo1NDQz
  upstream_dns_file: ""
  bootstrap_dns: []
  local_ptr_upstreams:
    - {router}
  allowed_clients: []
  disallowed_clients:
    - 192.168.1.66
  blocked_hosts:
    - version.bind
    - refused.example
tls:
  enabled: false
querylog:
  enabled: true
  interval: 168h
filters:
  - enabled: true
    url: https://{lists}/ads
    name: Ads
    id: 1
  - enabled: false
    url: https://{lists}/off
    name: Off
    id: 2
whitelist_filters:
  - enabled: true
    url: https://{lists}/good
    name: Good
    id: 3
user_rules:
  - '! a comment'
  - '||mine.example^'
  - '@@||shop.tree.example^'
  - '@@||forced.example^'
  - '||tree2.example^$badfilter'
  - /^ads[0-9]+\\./
  - 192.168.1.77 hosted.example
  - '||game.example^$client=''Ann\\''s tablet'''
  - '||tagged.example^$ctag=device_pc'
  - ""
dhcp:
  enabled: true
filtering:
  blocking_mode: nxdomain
  filtering_enabled: true
  parental_enabled: true
  protection_disabled_until: null
  safe_search:
    enabled: false
  blocked_services:
    schedule:
      time_zone: Local
    ids:
      - twitter
      - 500px
  rewrites:
    - domain: nas.lan
      answer: 192.168.1.5
    - domain: '*.apps.lan'
      answer: nas.lan
    - domain: old.lan
      answer: 192.168.1.6
      enabled: false
    - domain: public.apps.lan
      answer: A
clients:
  persistent:
    - name: Ann's tablet
      ids:
        - 192.168.1.30
        - 12:34:56:12:34:56
        - anns-k7x2m9qd
      use_global_settings: false
      filtering_enabled: true
      safe_search:
        enabled: true
      use_global_blocked_services: false
      blocked_services:
        ids:
          - tiktok
    - name: Work
      ids:
        - 192.168.9.0/24
        - work
      use_global_settings: false
      filtering_enabled: false
      use_global_blocked_services: false
      upstreams:
        - 192.168.9.1
      ignore_querylog: true
    - name: Plain
      ids:
        - 192.168.9.4
      use_global_settings: true
      use_global_blocked_services: true
schema_version: 31
"""


def write_pihole(folder, upstream="127.0.0.1#5335", router="192.168.1.1", lists="127.0.0.1", port=53, more=""):
    folder.mkdir(parents=True)
    (folder / "pihole.toml").write_text(PIHOLE_TOML.format(upstream=upstream, router=router, port=port))
    with closing(sqlite3.connect(folder / "gravity.db")) as database:
        database.executescript(GRAVITY.format(lists=lists) + more)
    return folder


def write_adguard(folder, upstream="127.0.0.1:5335", router="192.168.1.1", lists="127.0.0.1", port=53, host="0.0.0.0"):
    (copies := folder / "data" / "filters").mkdir(parents=True)
    (copies / "1.txt").write_text("||tree.example^\n||tree2.example^\n||forced.example^$important\n||good.example^\n")
    (copies / "3.txt").write_text("||good.example^\n")
    values = {"upstream": upstream, "router": router, "lists": lists, "port": port, "host": host}
    (file := folder / "AdGuardHome.yaml").write_text(ADGUARD_YAML.format(**values))
    return file


if __name__ == "__main__":
    {"pihole": write_pihole, "adguard": write_adguard}[sys.argv[1]](Path(sys.argv[2]))
