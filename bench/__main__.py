"""`make bench`: each figure beside its baseline from the same run. Exits 1 if a target is missed."""

import argparse
import signal
import sys

from bench import admission, cluster, fence, prevention, real, settled, shield, simulated, storm
from bench.process import BenchError
from bench.table import HEADER
from corewarden.export import logs
from corewarden.settings import Mode

PARTS = {
    "simulated": ("On the simulated node", HEADER, simulated.rows),
    "settled": ("A settled pass", HEADER, settled.rows),
    "admission": ("The model of admission", HEADER, admission.rows),
    "fences": ("Rejection loops over 50 nodes, with the real scheduler", fence.HEADER, fence.cluster_rows),
    "storm": ("In a storm, on a real apiserver", HEADER, storm.rows),
    "cluster": ("Across a cluster", HEADER, cluster.rows),
    "real": ("On the real node", HEADER, real.rows),
    "shield": ("Beside a host process, on the real node", shield.HEADER, shield.rows),
    "loop": ("A rejection loop, on the real node", fence.HEADER, fence.loop_rows),
    "mix": ("The pod mix, on the real node", prevention.HEADER, prevention.rows),
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--only", choices=PARTS, help="real, shield, loop and mix need the lab, and so root")
    choice.add_argument("--profile", choices=[*map(str, Mode)], help="show where a settled pass's time goes")
    options = parser.parse_args()
    # SIGTERM then unwinds, which takes the nodes down.
    logs.configure("error", "json")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    missed = False
    try:
        if options.profile:
            with simulated.full_node(Mode(options.profile)) as node:
                print(simulated.probe("profile", node, Mode(options.profile)))
            return 0
        for name in [options.only] if options.only else PARTS:
            title, header, rows = PARTS[name]
            print(f"\n{title}:\n\n{header}", flush=True)
            for row in rows():
                print(row, flush=True)
                missed |= not row.met
    except BenchError as error:
        print(f"bench: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
