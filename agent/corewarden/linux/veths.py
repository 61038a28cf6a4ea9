"""Host-side pod veths whose sandbox is gone.

Nothing in a veth says whose it is: names and bridges are shared with Docker, VMs and the network plugin's own
links. The one record is the result that libcni keeps of each ADD, which ties the link to a sandbox ID.
"""

import json
from pathlib import Path

import structlog

from corewarden.linux import netlink
from corewarden.linux.files import entries, read_bytes, vanished
from corewarden.linux.netlink import Listing
from corewarden.model.errors import SourceError, some
from corewarden.model.leftovers import PodVeth
from corewarden.model.records import Records
from corewarden.model.runtime import RuntimeView

log = structlog.get_logger()

CNI_RESULTS = Path("/var/lib/cni/results")
_MAX_RESULT_BYTES = 1 << 20


class VethReader:
    def __init__(self, results: Path) -> None:
        self._results = results
        self._files: dict[tuple[str, int], tuple[PodVeth, ...]] = {}
        # A DEL that misses the link still drops the result, so a claim is kept for as long as its link is.
        self._claims: dict[tuple[str, int], set[PodVeth]] = {}
        self._listing: Listing = frozenset()
        self._unparsed: set[tuple[str, int]] = set()
        self._cut_short: set[tuple[str, int]] = set()  # The previous read could not parse these either.

    def orphans(self, listing: Listing, records: Records, runtime: RuntimeView) -> tuple[PodVeth, ...] | None:
        """The orphaned veths, or None if that cannot be told. Raises if results or netlink cannot be read.

        It cannot be told where the runtime keeps no results, or where none is found while a result stays cut
        short, since that result may be an orphan's.
        """
        if not self._learn(listing):
            return None
        sandboxes = {sandbox.id for sandbox in runtime.sandboxes}
        # Calico gives a pod's next sandbox the same link name: of two claims, neither is known to be true.
        owned = [veth for claims in self._claims.values() if len(claims) == 1 for veth in claims]
        suspects = [v for v in owned if v.sandbox_id not in sandboxes and not _starting(v, records)]
        links = netlink.read_links(listing) if suspects else {}
        veths = {name for name, link in links.items() if link.kind == "veth" and link.peer_elsewhere}
        found = tuple(sorted((v for v in suspects if v.name in veths), key=lambda veth: veth.name))
        if self._cut_short and not found:
            return None
        return found

    def _learn(self, listing: Listing) -> bool:
        if not (present := entries(self._results)) and not self._results.is_dir():
            return False
        files, unread, unparsed = {}, [], set()
        for file in ((entry.name, entry.inode()) for entry in present if not entry.is_dir()):
            try:
                files[file] = self._files[file] if file in self._files else _claims(self._results / file[0])
            except SourceError as error:
                if not vanished(error):
                    unread.append(str(error))
            except (ValueError, RecursionError):
                unparsed.add(file)
        self._note_unparsed(unparsed)
        if (files, listing) != (self._files, self._listing):
            by_name: dict[str, set[PodVeth]] = {}
            for claims in files.values():
                for claim in claims:
                    by_name.setdefault(claim.name, set()).add(claim)
            kept = {link: by_name.get(link[0]) or self._claims.get(link) for link in listing}
            self._claims = {link: claims for link, claims in kept.items() if claims}
            self._files, self._listing = files, listing
        if unread:  # This is raised last, because what the other results claim may be gone by the next read.
            raise SourceError(some(unread))
        return True

    def _note_unparsed(self, unparsed: set[tuple[str, int]]) -> None:
        """Logs each result that two reads in a row could not parse.

        libcni writes a result in place, so a single read that finds it incomplete means nothing yet.
        """
        cut_short = unparsed & self._unparsed
        for name, _ in sorted(cut_short - self._cut_short):
            log.warning("cni_result_cut_short", file=str(self._results / name))
        self._unparsed, self._cut_short = unparsed, cut_short


def _starting(veth: PodVeth, records: Records) -> bool:
    """True if the pod is starting. A runtime may set up a sandbox's network long before it lists it."""
    record = records.get(veth.pod_uid)
    return record is not None and record.live and not any(s.ready for s in record.sandboxes)


def _claims(file: Path) -> tuple[PodVeth, ...]:
    cached = json.loads(read_bytes(file, _MAX_RESULT_BYTES))
    try:
        args = dict(cached["cniArgs"])
        # Podman and nerdctl keep results here too, and Podman even sets K8S_POD_NAME. Neither has a pod UID.
        owner = [str(args[key]) for key in ("K8S_POD_UID", "K8S_POD_NAMESPACE", "K8S_POD_NAME")]
        return tuple(
            PodVeth(str(each["name"]), str(cached["containerId"]), *owner)
            for each in cached["result"]["interfaces"]
            if not each.get("sandbox")
        )
    except (KeyError, TypeError, ValueError, AttributeError):
        return ()
