ip address add 192.168.1.1 dev lo
cat >router.conf <<'END'
server:
  interface: 192.168.1.1
  access-control: 0.0.0.0/0 allow
  username: "" chroot: "" pidfile: "" directory: "" use-syslog: no
  local-data: "nas.lan A 192.168.1.5"
  local-data-ptr: "192.168.1.5 nas.lan"
END
unbound -c router.conf
