ip address add 10.8.0.1 dev lo
cat >company.conf <<'END'
server:
  interface: 10.8.0.1
  access-control: 0.0.0.0/0 allow
  username: "" chroot: "" pidfile: "" directory: "" use-syslog: no
  local-data: "wiki.corp.example A 10.8.0.20"
  local-data-ptr: "10.8.0.20 wiki.corp.example"
END
unbound -c company.conf
