"""Streams and events on which work stays pending until something waits for it."""

import time
from collections import deque


class Stream:
    """An idle stream runs work at once. Once it is busy, work queues up."""

    def __init__(self):
        self.pending = deque()

    def submit(self, work):
        if self.pending:
            self.pending.append(work)
        else:
            work()

    def make_busy(self):
        self.pending.append(lambda: None)

    def synchronize(self):
        while self.pending:
            self.pending.popleft()()

    def wait_event(self, event):
        if not event.query():
            self.pending.append(event.synchronize)

    def wait_stream(self, stream):
        event = Event()
        event.record(stream)
        self.wait_event(event)


current = [Stream()]  # a stack; the default stream is at the bottom
modelled_s = [0.0]  # what work has taken whose speed the scenario gives. Where there is any, events measure that alone


class Event:
    def __init__(self, enable_timing=False, **_):
        self._timed = enable_timing
        self._stream = None
        self._reached_at = None

    def record(self, stream=None):
        self._stream, self._reached_at = stream or current[-1], None
        self._stream.submit(self._reach)

    def _reach(self):
        self._reached_at, self._modelled_s = time.perf_counter(), modelled_s[0]

    def query(self):
        return self._stream is None or self._reached_at is not None

    def synchronize(self):
        while not self.query():
            self._stream.pending.popleft()()

    def elapsed_time(self, end_event):
        if not (self._timed and end_event._timed and self._stream and end_event._stream):
            raise ValueError("Both events must be recorded, with enable_timing=True")
        if not (self.query() and end_event.query()):
            raise RuntimeError("CUDA error: device not ready")
        return (end_event._modelled_s - self._modelled_s or end_event._reached_at - self._reached_at) * 1000
