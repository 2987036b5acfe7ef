# DoT and DoH from two instances behind HAProxy, with a shared cache. docs/guides/container.md has the steps.
# The addresses are those of conf/haproxy.cfg.

x-instance: &instance
  build: .
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on: [valkey]
  environment:
    SHEETBEND_LISTEN: tls://0.0.0.0:8853,https://0.0.0.0:8443
    SHEETBEND_TLS__CERT: /etc/certs/fullchain.pem
    SHEETBEND_TLS__KEY: /etc/certs/privkey.pem
    SHEETBEND_CACHE__SHARED: redis://:${VALKEY_PASSWORD:?see docs/guides/container.md}@172.30.53.3
    SHEETBEND_ALLOW_GATEWAY: ${ALLOW_GATEWAY:-false}
    SHEETBEND_PROXY__PROTOCOL_FROM: 172.30.53.2
    SHEETBEND_ADMIN__LISTEN: 0.0.0.0:8080

services:
  one:
    <<: *instance
    volumes: ["./certs:/etc/certs:ro", "one:/var/lib/sheetbend"]
    networks: {default: {ipv4_address: 172.30.53.11}}

  two:
    <<: *instance
    volumes: ["./certs:/etc/certs:ro", "two:/var/lib/sheetbend"]
    networks: {default: {ipv4_address: 172.30.53.12}}

  valkey:
    image: docker.io/valkey/valkey:8
    # Whoever can write to the shared cache decides what every client is told.
    command: [
      valkey-server, --save, "", --maxmemory, 256mb, --maxmemory-policy, allkeys-lru,
      --requirepass, "${VALKEY_PASSWORD:?see docs/guides/container.md}",
    ]
    restart: unless-stopped
    read_only: true
    networks: {default: {ipv4_address: 172.30.53.3}}

  haproxy:
    image: docker.io/library/haproxy:lts
    command: [haproxy, -W, -db, -f, /etc/haproxy.cfg]
    restart: unless-stopped
    read_only: true
    sysctls: {net.ipv4.ip_unprivileged_port_start: 0}
    volumes: ["./conf/haproxy.cfg:/etc/haproxy.cfg:ro"]
    ports: ["127.0.0.1:853:853", "127.0.0.1:443:443"]
    depends_on: {one: {condition: service_healthy}, two: {condition: service_healthy}}
    networks: {default: {ipv4_address: 172.30.53.2}}

networks:
  default:
    ipam:
      config: [{subnet: 172.30.53.0/24}]

volumes:
  one:
  two:
