ip address add 192.168.1.2/24 dev lo
ip route add default dev lo src 192.168.1.2
