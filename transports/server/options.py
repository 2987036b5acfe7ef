"""Socket options that `socket` may lack: it names only those in the headers that Python was built against.

The numbers are part of each system's ABI: Linux's <linux/in.h> and <linux/tcp.h>, and macOS's <netinet/>.
"""

import sys

_LINUX = sys.platform == "linux"

IP_PKTINFO = 8 if _LINUX else 26
TCP_NOTSENT_LOWAT = 25 if _LINUX else 0x201

BACKLOG = 4096
"""Connections that the kernel holds for a listener."""
