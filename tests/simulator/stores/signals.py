"""Brings a shared store's signals to a host before the mock clock can jump."""

import os


class PipedListener:
    """Signals come through a real pipe, which trio looks at before it lets the clock jump.

    It is in `listeners` for as long as it is open.
    """

    def __init__(self, listeners, host):
        self.host = host
        self._listeners = listeners
        self._names = []
        self._is_readable = False
        self._out, self._in = os.pipe()
        listeners.append(self)

    def tell(self, names):
        self._names += names
        if not self._is_readable:
            self._is_readable = True
            os.write(self._in, b"!")

    def fileno(self):
        return self._out

    def receive(self):
        if self._is_readable:
            self._is_readable = False
            os.read(self._out, 1)
        names, self._names = self._names, []
        return names

    def close(self):
        if self in self._listeners:
            self._listeners.remove(self)
            os.close(self._out)
            os.close(self._in)
