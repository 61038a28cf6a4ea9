"""`corewarden release`: the way out of manage mode and of the shield."""

from corewarden.enforce.release import release_node
from corewarden.settings import Settings


def release(settings: Settings, *, skip_if_static: bool = False) -> int:
    release_node(settings, print, skip_if_static=skip_if_static)
    return 0
