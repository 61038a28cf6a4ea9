"""One pod's life under kubelet. Nothing happens by itself: each `step` is one action of the pod worker."""

import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from corewarden.demo.sim.kubelet import Fault, Kubelet
from corewarden.demo.sim.manifest import GRACE_SECONDS, Manifest, Member, quota_of
from corewarden.demo.sim.podobject import PodState, pod_object
from corewarden.demo.sim.runtime import SimContainer, SimSandbox
from corewarden.model.cpuset import CpuSet
from corewarden.model.leftovers import Phase
from corewarden.model.pods import Role
from corewarden.model.runtime import Pin

_FAULTY_ORDER = (Phase.CONTAINERS, Phase.API_OBJECT, Phase.CGROUP, Phase.VOLUMES)
KILLED = 137


class SimPod(PodState):
    def __init__(
        self, kubelet: Kubelet, manifest: Manifest, uid: uuid.UUID, gone: Callable[[], object]
    ) -> None:
        super().__init__(manifest, manifest, uid.hex if manifest.static else str(uid), str(uid), _time())
        self.cgroup = kubelet.cgroups.layout.pod(self.uid, manifest.qos)
        self.folder = kubelet.root / "pods" / self.uid
        self.volume = self.folder / "volumes/kubernetes.io~empty-dir/scratch"
        self.in_api = manifest.mirrored
        self.sandboxes: list[SimSandbox] = []
        self._kubelet = kubelet
        self._runtime = kubelet.runtime
        self._gone: Callable[[], object] | None = gone
        self._previous: dict[str, SimContainer] = {}
        self._abandoned: list[SimContainer] = []
        self._teardown = list(_FAULTY_ORDER if Fault.MISORDERS_TEARDOWN in kubelet.faults else Phase)
        if manifest.deployment:
            kubelet.cluster.objects.update([manifest.replica_set()])
        self.schedule()

    def schedule(self) -> None:
        """Lets the scheduler try to place the pod. If it does, kubelet admits or rejects it."""
        kubelet, manifest = self._kubelet, self.manifest
        self.reason = ""
        fenced = manifest.deployment and kubelet.cluster.repels(manifest.namespace, manifest.ownership()[0])
        if fenced or not kubelet.request(self.uid, manifest.millis):
            self.reason = "Unschedulable"
        elif error := kubelet.cpu.admit(self.uid, manifest):
            self.phase, self.reason = "Failed", "UnexpectedAdmissionError"
            self.message = f"Pod was rejected: Allocate failed due to {error}, which is unexpected"
            kubelet.retire(self.uid)
        else:
            kubelet.hints[self.uid] = {member.name for member in manifest.members}
        self._publish()

    def cpus(self, name: str = "app") -> CpuSet:
        """The CPUs on which the kernel runs this container now."""
        return self._kubelet.cgroups.read(self.containers[name].id).cpus

    def running(self) -> list[str]:
        return [name for name, container in self.containers.items() if container.active]

    def step(self) -> bool:
        """Starts the sandbox or a container, lets an init container finish, or does one teardown phase."""
        if self.deleted_at or self.finished:
            return self._tear_down()
        if self.reason:
            return False
        if not (self.sandboxes and self.sandboxes[-1].ready):
            self._start_sandbox()
            return True
        for member in self.manifest.members:
            container = self.containers.get(member.name)
            if container is None or self._restart_due(container):
                self._start(member)
                return True
            if member.role is Role.INIT and container.active:
                self.exit(member.name)
                return True
        return False

    def settle(self, until: str = "") -> "SimPod":
        """Steps until nothing is left to do, or until the named container runs."""
        while until not in self.running() and self.step():
            pass
        return self

    def exit(self, name: str = "app", code: int = 0) -> None:
        """Ends the container's process. A later step restarts it, if the restart policy says so."""
        self._stop(self.containers[name], code)
        inits = [m.name for m in self.manifest.members if m.role is Role.INIT]
        if inits[-1:] == [name] and code == 0:
            self.initialized = True
            if Fault.KEEPS_INIT_CPUS not in self._kubelet.faults:
                for each in inits:
                    self._kubelet.cpu.release(self.uid, each)
        self._conclude()

    def abandon(self, name: str = "app") -> None:
        """Leaves a container created and never started, as when kubelet restarts before StartContainer."""
        self._abandoned.append(self._create(self.manifest.member(name)))

    def kill_sandbox(self) -> None:
        """Kills the sandbox. Later steps make a new one, and run the init containers again."""
        self._stop_all(KILLED)
        if self.containers and self.manifest.restart_policy == "Never" and not self.finished:
            self._finish("Failed")
        self._conclude()

    def lose_power(self) -> None:
        self.kill_sandbox()
        self._kubelet.cgroups.remove(self.cgroup)

    def resize(self, name: str, cpus: float) -> bool:
        """Resizes in place. The spec changes at once, and the status only if kubelet accepts."""
        members = (
            replace(m, millis=round(cpus * 1000)) if m.name == name else m for m in self.manifest.members
        )
        self.desired = replace(self.manifest, members=tuple(members))
        self._publish()
        infeasible = self._kubelet.cpu.policy == "static" and self.manifest.qos == "Guaranteed"
        if infeasible or self.phase != "Running" or self.deleted_at:
            return False
        if not self._kubelet.request(self.uid, self.desired.millis):
            return False
        self.manifest = self.desired
        if container := self.containers.get(name):
            container.member = self.manifest.member(name)
            if container.active:
                self._runtime.update(container, Pin(CpuSet()), "kubelet")
        self._publish()
        return True

    def delete(self, *, force: bool = False) -> "SimPod":
        """Asks for deletion, which steps carry out. With `force`, the API object goes at once."""
        self.deleted_at = self.deleted_at or _time(GRACE_SECONDS)
        if force:
            self._leave_api()
        self._publish()
        return self

    def recreate_mirror(self) -> None:
        """Makes a new mirror, as kubelet does once the old one is deleted or is no longer refused."""
        self._kubelet.cluster.delete_pod(self.api_uid)
        self.api_uid, self.in_api = str(uuid.uuid4()), True
        self._publish()

    def _restart_due(self, container: SimContainer) -> bool:
        if container.active:
            return False
        role, policy = container.member.role, self.manifest.restart_policy
        if role is Role.INIT:
            return container.sandbox is not self.sandboxes[-1] or (
                container.exit_code != 0 and policy != "Never"
            )
        return (
            role is Role.SIDECAR or policy == "Always" or (policy == "OnFailure" and container.exit_code != 0)
        )

    def _start_sandbox(self) -> None:
        self._kubelet.cgroups.add_pod(self.cgroup, quota_of(self.manifest.qos, self.manifest.millis))
        self.folder.mkdir(exist_ok=True)
        if self.manifest.volume:
            self.volume.mkdir(parents=True, exist_ok=True)
            self._kubelet.machine.mount(self.volume)
        attempt = self.sandboxes[-1].attempt + 1 if self.sandboxes else 0
        names = self.uid, self.manifest.namespace, self.manifest.name
        self.sandboxes.append(SimSandbox(*names, self.manifest.qos, self.cgroup, self.annotations, attempt))
        self._runtime.run_sandbox(self.sandboxes[-1])
        self._collect_sandboxes(keep=self.sandboxes[-1])

    def _create(self, member: Member) -> SimContainer:
        earlier = (c for c in (*self.containers.values(), *self._abandoned) if c.member.name == member.name)
        attempt = max((c.attempt + 1 for c in earlier), default=0)
        pin = Pin(self._kubelet.cpus_at_creation(self.uid, member.name))
        container = SimContainer(self.sandboxes[-1], member, attempt, pin=pin)
        self._runtime.create_container(container)
        self._kubelet.container_map[container.id] = self.uid, member.name
        return container

    def _start(self, member: Member) -> None:
        # kubelet keeps one dead instance of each container.
        if older := self._previous.pop(member.name, None):
            self._remove(older)
        if last := self.containers.get(member.name):
            self._previous[member.name] = last
        container = self._create(member)
        self._runtime.start_container(container)
        self.containers[member.name] = container
        if member.role is Role.APP:
            self.phase, self.initialized = "Running", True
        self._publish()

    def _stop(self, container: SimContainer, code: int) -> None:
        self._runtime.stop_container(container, code)
        if Fault.FREES_CPUS_ON_EXIT in self._kubelet.faults:
            self._kubelet.cpu.release(self.uid, container.member.name)

    def _stop_all(self, code: int) -> None:
        for name in reversed(self.running()):
            self._stop(self.containers[name], code)
        if self.sandboxes:
            self._runtime.stop_sandbox(self.sandboxes[-1])

    def _remove(self, container: SimContainer) -> None:
        self._runtime.remove_container(container)
        exclusive = self._kubelet.cpu.policy == "static" and self.manifest.exclusive_cpus(container.member)
        if exclusive or Fault.KEEPS_CONTAINER_IDS not in self._kubelet.faults:
            del self._kubelet.container_map[container.id]

    def _collect_sandboxes(self, keep: SimSandbox | None) -> None:
        used = {c.sandbox.id for c in (*self.containers.values(), *self._previous.values(), *self._abandoned)}
        for sandbox in [s for s in self.sandboxes if s.id not in used and s is not keep]:
            self._runtime.remove_sandbox(sandbox)
            self.sandboxes.remove(sandbox)

    def _conclude(self) -> None:
        over = {n: c for n, c in self.containers.items() if not c.active and not self._restart_due(c)}
        failed = any(container.exit_code for container in over.values())
        init_failed = any(c.exit_code and c.member.role is Role.INIT for c in over.values())
        if init_failed or all(m.name in over for m in self.manifest.members if m.role is Role.APP):
            self._finish("Failed" if failed else "Succeeded")
        self._publish()

    def _finish(self, phase: str) -> None:
        self._stop_all(0)
        self.phase = self.phase if self.finished else phase
        self._kubelet.retire(self.uid)

    def _tear_down(self) -> bool:
        due = next((p for p in self._teardown if self.deleted_at or p is not Phase.API_OBJECT), None)
        if due is None:
            return bool(self.deleted_at) and self._forget()
        self._teardown.remove(due)
        if due is Phase.CONTAINERS:
            self._finish("Succeeded")
            self._publish()
        elif due is Phase.VOLUMES:
            if self.manifest.volume:
                self._kubelet.machine.unmount(self.volume)
            self.clean_folder()
        elif due is Phase.CGROUP:
            self._kubelet.cgroups.remove(self.cgroup)
        elif due is Phase.API_OBJECT:
            self._leave_api()
        return True

    def clean_folder(self) -> None:
        """Removes the pod's folder. kubelet removes only empty volume folders, so a file keeps them all."""
        for folder in (self.volume, *self.volume.parents[:3]):
            with suppress(OSError):
                folder.rmdir()

    def _forget(self) -> bool:
        """Does the garbage collection, which is the last step."""
        if self._gone is None:
            return False
        for containers in (self._previous, self.containers):
            while containers:
                self._remove(containers.popitem()[1])
        while self._abandoned:
            self._remove(self._abandoned.pop())
        self._collect_sandboxes(keep=None)
        if Fault.KEEPS_HINTS not in self._kubelet.faults:
            self._kubelet.hints.pop(self.uid, None)
        self._gone()
        self._gone = None
        return True

    def _leave_api(self) -> None:
        self.in_api = False
        self._kubelet.cluster.delete_pod(self.api_uid)
        self._kubelet.retire(self.uid)

    def _publish(self) -> None:
        if self.in_api:
            cluster = self._kubelet.cluster
            cluster.put_pod(pod_object(self, cluster.node_name, self._kubelet.cgroups.layout.runtime))


def _time(ahead: float = 0) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + ahead))
