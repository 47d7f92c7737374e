"""The one way out of a container with no network: its own standard input and output.

The container's first process listens on the proxy's port, on the container's loopback. It is
`listener.py` where the image has Python, and else `listener.sh`. It prints `ready`, and from then
on each line, in either direction, is a connection's number and some of its bytes in base64. A
number alone ends that direction. When we end, its input closes, and the container ends too.
"""
