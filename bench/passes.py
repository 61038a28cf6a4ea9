"""The mean CPU seconds of a settled pass, as the agent runs them: one for each interval.

python bench/passes.py FLAGS

It uses only what the first release has too, so PYTHONPATH chooses which agent is measured.
"""

import sys
import time

from corewarden.agent.loop import Agent
from corewarden.cli import commands
from corewarden.cli.options import settings_from
from corewarden.export import logs

SETTLING, MEASURED = 12, 60


def main(*flags: str) -> None:
    logs.configure("error", "json")
    settings = settings_from(commands.commands["run"].make_context("run", [*flags]).params)
    cpus = range(len(list(settings.sysfs_root.glob("devices/system/cpu/cpu[0-9]*"))))
    now, seconds = 0.0, []
    with Agent(settings, clock=lambda: now) as agent:
        for number in range(SETTLING + MEASURED):
            now += settings.interval
            rows = (f"cpu{cpu} {number * 200} 0 {number * 100} {number * 700} 0 0 0 0 0 0\n" for cpu in cpus)
            (settings.proc_root / "stat").write_text("".join(rows))
            began = time.process_time()
            report = agent.run_pass()
            seconds.append(time.process_time() - began)
        if not report.synced:
            sys.exit(agent.unready())
    print(sum(seconds[SETTLING:]) / MEASURED)


if __name__ == "__main__":
    main(*sys.argv[1:])
