"""Records what the lab's real kubelet does for some seeds, and replays that against corewarden.

A seed whose file exists is not recorded again, so an interrupted run can be resumed.
"""

import argparse
import os
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

from tests.e2e.agent import KEEP
from tests.e2e.node import Node, parse_cpus
from tests.recorded import files
from tests.recorded.admit import record_admissions
from tests.recorded.change import record_changes
from tests.recorded.draw import SHAPES
from tests.recorded.rig import Rig

# For each subject: its recorder, and the test that replays its files.
SUBJECTS = {
    "admissions": (record_admissions, "tests/admission/test_recorded.py"),
    "changes": (record_changes, "tests/restart/test_recorded.py"),
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m tests.recorded", description=__doc__)
    parser.add_argument("subject", choices=SUBJECTS)
    parser.add_argument("seeds", type=parse_cpus, help="a list such as 100-111,200")
    parser.add_argument("--shape", choices=SHAPES, default="small", help="the guest's (default: small)")
    parser.add_argument("--kubelet", default="1.34.3", help="its version, such as 1.30.3 (default: 1.34.3)")
    parser.add_argument("--into", type=Path, help="the folder for the files (default: build/SUBJECT)")
    parser.add_argument("--no-replay", action="store_true", help="only record")
    return parser.parse_args()


def record(args: argparse.Namespace, paths: dict[int, Path]) -> None:
    os.environ["LAB_SHAPE"] = args.shape
    node = Node()
    name = "trixie" if args.shape == "small" else f"trixie-{args.shape}"
    if not (KEEP and node.lab("status", check=False).startswith(f"{name} ")):
        node.boot()
    recorder, _ = SUBJECTS[args.subject]
    with closing(Rig(node)) as rig:
        try:
            node.lab("swap", args.kubelet)
            for seed, path in paths.items():
                began = time.monotonic()
                files.save(path, recorder(rig, seed, args.shape, args.kubelet))
                print(f"recorded {path} in {time.monotonic() - began:.0f} s", flush=True)
        finally:
            if KEEP:
                rig.restore()
            else:
                node.lab("down")


def main() -> int:
    args = parse()
    folder = args.into or Path("build", args.subject)
    paths = {seed: folder / f"{args.shape}-{args.kubelet}-{seed}.json.xz" for seed in sorted(args.seeds)}
    if missing := {seed: path for seed, path in paths.items() if not path.exists()}:
        record(args, missing)
    if args.no_replay:
        return 0
    _, test = SUBJECTS[args.subject]
    env = os.environ | {f"RECORDED_{args.subject.upper()}": str(folder.resolve())}
    return subprocess.run([sys.executable, "-m", "pytest", "-q", test], env=env).returncode


sys.exit(main())
