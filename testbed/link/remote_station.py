"""A station on another computer."""

from testbed.captures.capture import Capture
from testbed.captures.errors import RadioError
from testbed.captures.request import Request
from testbed.link.client import Client, error_of
from testbed.link.messages import MalformedMessage, Measure, integers_of
from testbed.radio.station import RejectedCapture, capture_length

_MAX_AHEAD = 4


class RemoteStation:
    def __init__(self, client: Client) -> None:
        if (info := client.welcome().station) is None:
            raise MalformedMessage("The radio host did not describe its station.")
        self._client, self.info = client, info
        self._ahead: list[tuple[Request, int]] = []

    def prefetch(self, request: Request) -> None:
        if len(self._ahead) < _MAX_AHEAD and not any(request is early for early, _ in self._ahead):
            self._ahead.append((request, self._client.submit(Measure(request=request))))

    def measure(self, request: Request) -> Capture:
        call_id = None
        # What was asked for before this one, and never fetched, is no longer wanted.
        while call_id is None and any(request is early for early, _ in self._ahead):
            early, early_id = self._ahead.pop(0)
            if early is request:
                call_id = early_id
            else:
                self._client.forget(early_id)
        reply, blob = self._client.result(call_id or self._client.submit(Measure(request=request)))
        capture = None
        if settings := reply.readback:
            capture = Capture(integers_of(reply, blob, settings.converter_bits), request, settings)
            if settings.weights_sha256 != request.weights_sha256 or capture.integers.shape[1] != capture_length(
                request
            ):
                raise RadioError("The radio host answered with a capture of another request. Restart it.")
        if reply.problem:
            raise RejectedCapture(reply.problem.faults, capture) if reply.problem.faults else error_of(reply.problem)
        if capture is None:
            raise MalformedMessage("The radio host answered without a capture.")
        return capture
