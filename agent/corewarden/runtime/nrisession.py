"""One connection to the runtime, which registers the plugin and then answers each call in time."""

import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import structlog

from corewarden.model.errors import quoted
from corewarden.runtime import ttrpc
from corewarden.runtime.nrievents import EVENT_METHODS, SUBSCRIPTION, Handler, Job, job_for
from corewarden.runtime.stubs import nri_pb2 as pb
from corewarden.runtime.ttrpc import Channel, Frame, Link, LinkError, decode

log = structlog.get_logger()

# The plugin comes last, so that it sees whether another one has set the cpuset.
NAME, INDEX = "corewarden", "99"
THREADS, QUEUE = 4, 32  # Each lane has this many threads, and queues this many calls.
RUNTIME_TIMEOUT = 2.0  # This is the runtime's default, for a call that does not state its own timeout.
PATIENCE = 0.75  # After this fraction of the timeout, the session answers without waiting for the handler.


class Lane:
    """A few threads behind a bounded queue. They are daemons, so a stuck handler cannot block the exit."""

    def __init__(self, name: str) -> None:
        self._queue: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self.threads = [threading.Thread(target=self._work, name=name, daemon=True) for _ in range(THREADS)]
        for thread in self.threads:
            thread.start()

    def offer(self, task: Callable[[], None]) -> bool:
        """Queues the task, or returns False if the queue is full. Only one thread may call it."""
        room = self._queue.qsize() < QUEUE
        if room:
            self._queue.put(task)
        return room

    def stop(self) -> None:
        for _ in self.threads:
            self._queue.put(None)

    def _work(self) -> None:
        while task := self._queue.get():
            task()


class Session:
    """Serves one connection.

    An error reply would fail the container, and a late one would drop the plugin. So whatever goes wrong with
    an event, it is answered with "no change", and the next pass puts the cpusets right.
    """

    def __init__(
        self, link: Link, handler: Handler, creates: Lane, others: Lane, on_ready: Callable[[str], None]
    ) -> None:
        self._link = link
        self._handler = handler
        self._creates, self._others = creates, others
        self._on_ready = on_ready
        self._ready = False
        self._runtime = ""
        self._lock = threading.Lock()
        # Each unanswered call's stream maps to its deadline and its method.
        self._due: dict[int, tuple[float, str]] = {}
        self._faults: dict[str, str] = {}  # Each method maps to why its last call went unserved.

    def serve(self, registration_timeout: float) -> None:
        """Runs until the connection ends, which is always a LinkError."""
        hello = pb.RegisterPluginRequest(plugin_name=NAME, plugin_idx=INDEX).SerializeToString()
        self._link.send(ttrpc.request(Channel.RUNTIME, 1, "RegisterPlugin", hello))
        give_up = time.monotonic() + registration_timeout
        try:
            while True:
                wake = self._answer_overdue()
                if not self._ready:
                    if time.monotonic() >= give_up:
                        raise LinkError(f"registration did not finish in {registration_timeout:g} s")
                    wake = min(give_up, wake or give_up)
                self._read(None if wake is None else wake - time.monotonic())
        finally:
            with self._lock:
                self._due.clear()

    def _read(self, timeout: float | None) -> None:
        for frame in self._link.receive(timeout):
            if (frame.channel, frame.kind) == (Channel.PLUGIN, ttrpc.REQUEST):
                self._call(frame)
            elif (frame.channel, frame.kind) == (Channel.RUNTIME, ttrpc.RESPONSE):
                status = decode(pb.TtrpcResponse, frame.body).status
                if status.code != ttrpc.OK:
                    raise LinkError(f"registration was refused: {quoted(status.message, 200)}")

    def _call(self, frame: Frame) -> None:
        # Hanging up on a broken envelope is safe: the runtime then goes on without the plugin.
        call = decode(pb.TtrpcRequest, frame.body)
        reply = partial(ttrpc.response, Channel.PLUGIN, frame.stream)
        method = call.method if call.service == Channel.PLUGIN.service else ""
        if method in EVENT_METHODS or method == "StateChange":
            self._event(frame.stream, call)
        elif method == "Configure":
            runtime = decode(pb.ConfigureRequest, call.payload)
            self._runtime = f"{runtime.runtime_name} {runtime.runtime_version}"[:100]
            self._link.send(reply(pb.ConfigureResponse(events=SUBSCRIPTION).SerializeToString()))
        elif method == "Synchronize":
            # The pass that follows lists the containers over CRI, so the chunks need not be kept.
            if decode(pb.SynchronizeRequest, call.payload).more:
                self._link.send(reply(pb.SynchronizeResponse(more=True).SerializeToString()))
            else:
                self._ready = True
                self._on_ready(self._runtime)
                self._submit(frame.stream, call, Job(self._handler.changed))
        elif method == "Shutdown":
            self._link.send(reply())
            raise LinkError("the runtime is shutting down")
        else:
            self._link.send(reply(code=ttrpc.UNIMPLEMENTED, message=f"method {quoted(call.method)}"))

    def _event(self, stream: int, call: pb.TtrpcRequest) -> None:
        try:
            job = job_for(self._handler, call.method, call.payload)
        except LinkError:
            self._link.send(ttrpc.response(Channel.PLUGIN, stream))
            self._note(call.method, "the request is malformed")
            return
        if job:
            self._submit(stream, call, job)
        else:
            self._link.send(ttrpc.response(Channel.PLUGIN, stream))

    def _submit(self, stream: int, call: pb.TtrpcRequest, job: Job) -> None:
        timeout = min(call.timeout_nano / 1e9, 60) if call.timeout_nano > 0 else RUNTIME_TIMEOUT
        with self._lock:
            self._due[stream] = time.monotonic() + timeout * PATIENCE, call.method
        # A creation may wait for its pod. The callback of the agent's own CRI write must not queue behind it.
        lane = self._creates if job.creates else self._others
        if not lane.offer(partial(self._run, stream, job)):
            self._answer(stream, fault="too many calls are waiting")

    def _run(self, stream: int, job: Job) -> None:
        with self._lock:
            if stream not in self._due:
                return
        try:
            payload = job.run()
        except Exception as error:
            self._answer(stream, fault="the agent failed", error=error)
        else:
            self._answer(stream, payload or b"")

    def _answer_overdue(self) -> float | None:
        """Answers the calls that are overdue. Returns the next deadline, if any call is still open."""
        now = time.monotonic()
        with self._lock:
            deadlines = {stream: deadline for stream, (deadline, _) in self._due.items()}
        for stream, deadline in deadlines.items():
            if deadline <= now:
                self._answer(stream, fault="the agent was too slow")
        return min((deadline for deadline in deadlines.values() if deadline > now), default=None)

    def _answer(
        self, stream: int, payload: bytes = b"", *, fault: str = "", error: Exception | None = None
    ) -> None:
        """Sends the answer to a call, unless it has been answered already."""
        with self._lock:
            due = self._due.pop(stream, None)
        if due:
            with suppress(LinkError):  # The reading thread finds the link down, and reports it.
                self._link.send(ttrpc.response(Channel.PLUGIN, stream, payload))
            self._note(due[1], fault, error)  # Logging can be slow, so it comes after the answer.

    def _note(self, method: str, fault: str, error: Exception | None = None) -> None:
        with self._lock:
            before, self._faults[method] = self._faults.get(method, ""), fault
        if fault and fault != before:
            log.warning("nri_call_unserved", method=method, reason=fault, exc_info=error)
