"""Chooses the mode for a `check` that was given none."""

from contextlib import closing, suppress
from dataclasses import replace

from corewarden.enforce.ledgerfile import LedgerFile
from corewarden.linux.files import boot_id
from corewarden.model.errors import CorewardenError
from corewarden.model.policy import CpuOption
from corewarden.settings import Mode, Settings
from corewarden.sources.observer import Observer


def with_mode(settings: Settings) -> Settings:
    """Selects manage mode if kubelet does not pin and there is, or may be, a ledger of this boot."""
    options = settings.cpu_policy_options
    # An error is left for the pass to report.
    with closing(Observer(settings)) as observer, suppress(CorewardenError):
        if not (seen := observer.read()).kubelet_cpu or seen.kubelet_cpu.pins:
            return settings
        ledger = LedgerFile(settings.state_dir).load()
        if ledger is None or ledger.boot_id != boot_id(settings.proc_root):
            return settings
        # The ledger does not say whether the reservation is strict, so the containers' cpusets decide.
        if seen.topology and seen.pins:
            pool = (seen.pod_cpus or seen.topology.online) - ledger.exclusive
            found = [pin.cpus for pin in seen.pins.values()]
            if found.count(pool - ledger.reserved) > found.count(pool):
                options |= {CpuOption.STRICT_RESERVATION}
    return replace(settings, mode=Mode.MANAGE, cpu_policy_options=options)
