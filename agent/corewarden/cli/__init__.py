"""The entry point. Each command imports only what it needs, so an offline `check` starts quickly."""

import os
import sys
from collections.abc import Sequence
from typing import Any

from corewarden.cli import options as flags
from corewarden.export import logs
from corewarden.export.terminal import printable
from corewarden.model.errors import CorewardenError


def main(argv: Sequence[str] | None = None) -> int:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its lines are not JSON
    try:
        return _dispatch(*flags.parse(argv))
    except CorewardenError as error:
        print(f"corewarden: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails again
        return 141


def _dispatch(command: str, values: dict[str, Any]) -> int:
    settings = flags.settings_from(values)
    logs.configure(settings.log_level, settings.log_format)
    if command == "run":
        from corewarden.cli.run import run

        return run(settings)
    if command == "release":
        from corewarden.cli.release import release

        return release(settings)
    if command == "demo":
        from corewarden.demo.story import demo

        return demo(serve=values.get("serve", False), listen=values.get("listen", ("127.0.0.1", 9770)))
    from corewarden.cli.check import check

    files = {name: values.get(name) for name in ("cpu_state", "memory_state", "pods")}
    return check(settings, **files, output=values.get("output", "text"))
