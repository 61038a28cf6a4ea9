"""`corewarden run`: the agent, until it is told to stop."""

import gc
import signal
import time
from contextlib import ExitStack, closing
from functools import partial
from importlib import import_module

import structlog

from corewarden import __version__
from corewarden.agent.departure import Departure
from corewarden.agent.loop import FIRST_LIST_WAIT, Agent
from corewarden.export import logs
from corewarden.export.http import Server
from corewarden.export.jsonreport import report_json
from corewarden.settings import Mode, Settings

log = structlog.get_logger()


@logs.never_blocking()
def run(settings: Settings) -> int:
    agent = Agent(settings)
    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, lambda *_: agent.stop())
    probes = {"/healthz": agent.stalled, "/readyz": agent.unready}
    settled = time.monotonic() + FIRST_LIST_WAIT + 2 * (settings.grace + settings.interval)
    report = partial(_report, agent, settled)
    snapshot = partial(_snapshot, agent, settled, settings.node_name)
    server = Server(settings.listen, agent.metrics.registry, probes, report, snapshot)
    with ExitStack() as until_the_end:
        with closing(server), closing(agent):
            agent.prepare()
            import_module("kubernetes")  # Otherwise several threads would race to import it.
            gc.enable()
            departure = until_the_end.enter_context(closing(Departure(settings)))
            agent.connect()
            log.info(
                "started",
                version=__version__,
                mode=settings.mode or Mode.AUDIT,
                node=settings.node_name,
                port=server.port,
                dry_run=settings.dry_run,
            )
            agent.run_forever()
            server.close()  # A successor needs the port.
            kept = departure.hand_over(agent, departure.ask())
        departure.put_back(kept)
    log.info("stopped")
    return 0


def _report(agent: Agent, settled: float) -> str | None:
    """The report as `check`'s JSON. Its `error` has what would make `check` exit with code 2."""
    if (last := agent.report) is None:
        return None
    problems = agent.stalled(), *last.blind_spots(new=last.node_state.now < settled)
    return report_json(last.audit, error="; ".join(filter(None, problems)) or None)


def _snapshot(agent: Agent, settled: float, node: str, minimal: bool) -> bytes | None:
    # Most agents are never asked, and need not pay for the codec.
    from corewarden.dumps.snapshot import for_admission, take
    from corewarden.formats.codec import encode

    if (last := agent.report) is None:
        return None
    snapshot = take(last, node, just_started=last.node_state.now < settled, stalled=agent.stalled())
    return encode(for_admission(snapshot) if minimal else snapshot)
