"""What runs beside the pods: systemd's slices, kernel workers, interrupts and irqbalance."""

import os
import socket
import socketserver
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from jeepney import HeaderFields, Parser, new_error, new_method_return

from corewarden.demo.sim.files import Files
from corewarden.demo.sim.node import SimNode
from corewarden.model.cpuset import EMPTY, CpuSet

UNITS = "system.slice", "user.slice", "init.scope"


class _Daemon(socketserver.UnixStreamServer):
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        super().__init__(str(path), socketserver.BaseRequestHandler)
        self.path = path
        self.awake = threading.Event()
        self.awake.set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def finish_request(self, request: Any, client_address: object) -> None:
        if self.awake.is_set():
            self.answer(request)
        else:
            self.awake.wait()

    def answer(self, link: socket.socket) -> None:
        raise NotImplementedError

    def stop(self) -> None:
        self.awake.set()
        self.shutdown()
        self.server_close()
        self.path.unlink(missing_ok=True)


class Systemd(_Daemon):
    def __init__(self, path: Path, cgroups: Path, files: Files) -> None:
        self._cgroups, self._files = cgroups, files
        self.allowed: dict[str, CpuSet] = {}  # the property, by unit
        self.calls = 0  # that set something
        self.lag = 0.0  # It is busy for this many seconds before it reads the end of a handshake.
        super().__init__(path)

    def allow(self, unit: str, cpus: CpuSet) -> None:
        self.allowed[unit] = cpus
        if cpus and (folder := self._folder(unit)):  # an empty one leaves the kernel as it is
            self._files.write(folder / "cpuset.cpus", f"{cpus}\n")

    def answer(self, link: socket.socket) -> None:
        parser, greeted = Parser(), self.path.name == "private"
        with link.makefile("rb") as stream:
            stream.readline()
            link.sendall(b"OK 0123456789abcdef0123456789abcdef\r\n")
            time.sleep(self.lag)
            # Like the real one, it looks at what came with the handshake's end only when more arrives.
            parser.add_data(stream.read1(256).removeprefix(b"BEGIN\r\n"))
            while data := stream.read1(4096):
                for call in parser.feed(data):
                    hello = call.header.fields[HeaderFields.member] == "Hello"
                    if hello == greeted:  # a bus wants it first, and the private socket does not know it
                        reply = new_error(call, "org.freedesktop.DBus.Error.AccessDenied")
                    elif call.body and call.body[0].endswith(".scope") and not self._folder(call.body[0]):
                        reply = new_error(call, "org.freedesktop.systemd1.NoSuchUnit")
                    else:
                        reply, greeted = new_method_return(call), True
                        if call.body:
                            self._set(*call.body)
                    link.sendall(reply.serialise(serial=1))

    def _set(self, unit: str, runtime: bool, properties: list[tuple[str, tuple[str, Any]]]) -> None:
        assert runtime, "it would outlast a reboot"
        self.calls += 1
        for name, (_, value) in properties:
            if name == "AllowedCPUs":
                self.allow(unit, CpuSet.from_bits(int.from_bytes(value, "little")))
            elif folder := self._folder(unit):
                quota = "max" if value == 2**64 - 1 else value // 10
                with suppress(FileNotFoundError):  # the pod has just ended
                    self._files.write(folder / "cpu.max", f"{quota} 100000\n")

    def _folder(self, unit: str) -> Path | None:
        places = unit, f"*/{unit}", f"kubepods.slice/*/{unit}"
        return next((folder for place in places for folder in self._cgroups.glob(place)), None)


class Irqbalance(_Daemon):
    """It shows new bans only after `scan()`."""

    def __init__(self, path: Path, configured: CpuSet) -> None:
        self.configured = self.banned = self.told = configured
        super().__init__(path)

    def scan(self) -> None:
        self.banned = self.told

    def answer(self, link: socket.socket) -> None:
        command = link.recv(16384).rstrip(b"\0").decode()
        if command == "setup":
            link.sendall(f"SLEEP 1 BANNED {self.banned.mask}".encode())
        else:
            cpus = command.removeprefix("settings cpus ")
            self.told = self.configured if cpus == "NULL" else CpuSet.parse(cpus)


class Host:
    """Interrupt 1 may go anywhere, 2 is on the second CPU, and 3 there too, where the kernel keeps it."""

    def __init__(self, node: SimNode, socket_name: str = "systemd/private") -> None:
        self._files, self._node = Files(node.root / "host-scratch"), node
        self._cgroups, every = node.cgroups.root, node.machine.online
        self.workers = node.machine.sysfs / "devices/virtual/workqueue/cpumask"
        self.workers.parent.mkdir(parents=True)
        self._files.write(self.workers, f"{every.mask}\n")
        for unit in UNITS:
            self.add_unit(unit)
        for number, cpus in enumerate((every, CpuSet([1]), CpuSet([1])), 1):
            self.add_interrupt(number, cpus)
        self.affinity_file(3).chmod(0o444)
        self.systemd = Systemd(node.root / "run" / socket_name, self._cgroups, self._files)
        self._daemons: list[_Daemon] = [self.systemd]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for daemon in self._daemons:
            daemon.stop()

    def add_unit(self, path: str) -> None:
        files = {"cpuset.cpus": f"{self._node.machine.online}\n"}
        self._files.make_dir(self._cgroups / path, files, {"cpuset.cpus.effective": "cpuset.cpus"})

    def add_interrupt(self, number: int, cpus: CpuSet) -> None:
        (self.affinity_file(number).parent / f"device{number}").mkdir(parents=True)
        self._files.write(self.affinity_file(number), f"{cpus}\n")

    def start_irqbalance(self, configured: CpuSet = EMPTY) -> Irqbalance:
        name = f"run/irqbalance/irqbalance{os.getpid() + len(self._daemons)}.sock"
        self._daemons.append(daemon := Irqbalance(self._node.root / name, configured))
        return daemon

    def affinity_file(self, number: int) -> Path:
        return self._node.machine.proc / f"irq/{number}/smp_affinity_list"

    def affinity(self, number: int) -> CpuSet:
        return CpuSet.parse(self.affinity_file(number).read_text())

    def cpus(self, path: str) -> CpuSet:
        return CpuSet.parse((self._cgroups / path / "cpuset.cpus.effective").read_text())
