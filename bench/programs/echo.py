"""Two processes exchange the given number of messages over TCP on loopback."""
import os
import socket
import sys
import zlib


def serve(listener: socket.socket) -> None:
    peer, _ = listener.accept()
    while request := peer.recv(4096):
        peer.sendall(b"%d" % zlib.crc32(zlib.compress(request)))


def ask(address: tuple[str, int], rounds: int) -> int:
    with socket.create_connection(address) as peer:
        total = 0
        for _ in range(rounds):
            peer.sendall(os.urandom(256))
            total += int(peer.recv(4096))
        return total


server: socket.socket = socket.create_server(("127.0.0.1", 0))
if os.fork() == 0:
    serve(server)
else:
    print(ask(server.getsockname(), int(sys.argv[1])))
    os.wait()
