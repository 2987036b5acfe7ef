# Pebble stands in for Let's Encrypt and the system trusts it. Loopback is not allowed, so only an ID gets an answer.
mkdir pebble && cd pebble
python -c 'import datetime, pathlib; from sheetbend.control.tls.selfmade import self_made
self_made(pathlib.Path(), [], datetime.datetime.now(datetime.UTC))'
echo '{"pebble": {"listenAddress": "127.0.0.1:14000", "managementListenAddress": "127.0.0.1:15000", "tlsPort": 443,
  "certificate": "server-key.pem", "privateKey": "server-key.pem"}}' > pebble.json
pebble-challtestsrv -http01= -https01= -tlsalpn01= -defaultIPv6= -dns01=127.0.0.1:8054 -management=127.0.0.1:8055 \
  >names.log 2>&1 &
PEBBLE_VA_NOSLEEP=1 pebble -config pebble.json -dnsserver 127.0.0.1:8054 >pebble.log 2>&1 &
wait_for() { curl -s --noproxy '*' --cacert ca.pem --retry 30 --retry-connrefused --retry-delay 1 "$1"; }
wait_for http://127.0.0.1:8055/
cat ca.pem <(wait_for https://127.0.0.1:15000/roots/0) > trusted.pem

cat > nsupdate <<'END'
#!/bin/sh
read -r _ action name _ _ value
[ "$action" = add ] && path=set-txt || path=clear-txt
exec curl -sf --noproxy '*' -d "{\"host\": \"$name\", \"value\": \"$value\"}" http://127.0.0.1:8055/$path
END
chmod +x nsupdate

cat > "$BASH_ENV" <<END
export PATH=$PWD:\$PATH SSL_CERT_FILE=$PWD/trusted.pem no_proxy='*'
export SHEETBEND_TLS__ACME__DIRECTORY=https://127.0.0.1:14000/dir SHEETBEND_ALLOW='[]'
END
# Each command has a shell of its own, in which %1 means nothing.
cat >> "$BASH_ENV" <<'END'
kill() {
  worker=$(sheetbend stats --json | python -c 'import json, sys; print(json.load(sys.stdin)["worker_pids"][0])')
  builtin kill "$(awk '/^PPid/ {print $2}' /proc/"$worker"/status)"
  flock ~/.local/state/sheetbend/lock true
}
END
