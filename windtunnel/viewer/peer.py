"""Tell which account is at the other end of a loopback connection."""

import os
import sys
from pathlib import Path


def is_another_users(client_port: int, server_port: int) -> bool:
    """Whether the client belongs to an account other than this one or root. Only Linux says so."""
    if sys.platform != "linux":
        return False
    ports = f"{client_port:04X}", f"{server_port:04X}"
    for table in Path("/proc/net").glob("tcp*"):  # an IPv6 socket can also reach 127.0.0.1
        for line in table.read_text(encoding="ascii").splitlines()[1:]:
            _, local, remote, _, _, _, _, uid, *_ = line.split()
            if (local[-4:], remote[-4:]) == ports and int(uid) not in (0, os.getuid()):
                return True
    return False
