"""The one way out of bubblewrap: a listening socket in its network, held by a process outside it.

This file is also run by path, since only a process with a single thread may enter a namespace.
"""

import fcntl
import os
import socket
import subprocess
import sys
from contextlib import suppress

_NS_GET_USERNS = 0xB701  # ioctl_ns(2)


def listen_inside(pid: int, port: int) -> socket.socket:
    """Returns a socket that listens in the network of process `pid`, or raises OSError."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        command = [sys.executable, "-I", "-S", __file__, str(pid), str(port)]
        done = subprocess.run(
            command, stdin=theirs.fileno(), capture_output=True, text=True, check=False
        )
        if done.returncode:
            raise OSError(done.stderr.strip().rpartition("\n")[2])
        return socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])


def _enter_and_listen(pid: int, port: int) -> None:
    network = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
    with suppress(OSError):  # it may be the user namespace that we are already in
        os.setns(fcntl.ioctl(network, _NS_GET_USERNS), os.CLONE_NEWUSER)
    os.setns(network, os.CLONE_NEWNET)
    # That network has loopback alone, which may not be up yet.
    listener = socket.create_server(("", port), backlog=128)
    socket.send_fds(socket.socket(fileno=0), [b"."], [listener.fileno()])


if __name__ == "__main__":
    _enter_and_listen(*map(int, sys.argv[1:]))
