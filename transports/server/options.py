"""Socket options that `socket` may lack: it names only those in the headers that Python was built against.

The numbers are part of each system's ABI: Linux's <linux/> and <asm/>, and macOS's <netinet/>.
"""

import sys

_LINUX = sys.platform == "linux"

IP_PKTINFO = 8 if _LINUX else 26
TCP_NOTSENT_LOWAT = 25 if _LINUX else 0x201
SO_ATTACH_REUSEPORT_CBPF, SO_DETACH_REUSEPORT_BPF, SO_MEMINFO, TCP_DEFER_ACCEPT = 51, 68, 55, 9
"""Only Linux has them."""

BACKLOG = 4096
"""Connections that the kernel holds for a listener."""
