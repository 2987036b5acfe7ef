# The tables of Pi-hole 6 that the guide reads, and its SQLite shell.
mkdir -p /etc/pihole/hosts ftl
echo '192.168.1.5 nas.lan' >/etc/pihole/hosts/custom.list
cat >ftl/pihole-FTL <<'END'
#!/usr/bin/env python3
import sqlite3, sys
for (value,) in sqlite3.connect(sys.argv[2], isolation_level=None).execute(sys.argv[3]):
    print(value)
END
echo '[ "$*" = "disable --now pihole-FTL" ]' >ftl/systemctl
chmod +x ftl/*
echo "export PATH=$PWD/ftl:\$PATH" >"$BASH_ENV"
while read -r statement; do ftl/pihole-FTL sqlite3 /etc/pihole/gravity.db "$statement"; done <<'END'
CREATE TABLE domainlist (type INTEGER, domain TEXT, enabled BOOLEAN)
INSERT INTO domainlist VALUES (0, 'ads1.shop.example', 1), (1, 'tracker.example', 1), (3, '^ads[0-9]+\.', 1)
CREATE TABLE adlist (address TEXT, enabled BOOLEAN, type INTEGER)
INSERT INTO adlist VALUES ('https://127.0.0.1/one', 1, 0), ('https://127.0.0.1/two', 1, 0), ('off', 0, 0)
END
