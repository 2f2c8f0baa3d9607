"""The control channel between the supervisor and a process: MessagePack lists over a stream socket.

What was sent is in the kernel as soon as `send` returns, so it survives the sender's death, and that death is the end
of the stream.
"""

import contextlib
import socket
import struct
import threading
from typing import Any

import msgspec

_LENGTH = struct.Struct("<I")


class Channel:
    """One end. Any thread may send; one thread receives."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._buffer = bytearray()
        self._sending = threading.Lock()

    def send(self, *message: Any) -> None:
        """Does nothing once the other end has gone, which the receiving thread will find out."""
        body = msgspec.msgpack.encode(message)
        try:
            with self._sending:
                self.socket.sendall(_LENGTH.pack(len(body)) + body, getattr(socket, "MSG_NOSIGNAL", 0))
        except OSError:
            pass

    def receive(self) -> list[list[Any]] | None:
        """Blocks for one read, and returns the messages that it completed. None is the end of the stream."""
        try:
            chunk = self.socket.recv(1 << 16)
        except OSError:
            return None
        if not chunk:
            return None
        self._buffer += chunk
        messages = []
        while len(self._buffer) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._buffer)[0]
            if len(self._buffer) < end:
                break
            messages.append(msgspec.msgpack.decode(self._buffer[_LENGTH.size : end]))
            del self._buffer[:end]
        return messages

    def close(self) -> None:
        """Ends the stream for both sides, even if a forked child still holds the socket."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()
