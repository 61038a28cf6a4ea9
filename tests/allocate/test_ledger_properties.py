"""Random lives of a node, with the ledger's invariants checked after every event."""

from collections import Counter
from dataclasses import replace
from itertools import combinations
from random import Random

from corewarden.admission.packing import reserved_by_quantity
from corewarden.allocate.plan import Plan
from corewarden.allocate.pod import Machine
from corewarden.model.cpuset import EMPTY, CpuSet, union
from corewarden.model.ledger import Entry, Ledger
from corewarden.model.pods import ContainerSpec, Pod, Role
from corewarden.model.policy import CpuOption, Policy, Scope, TopologyPolicy
from tests.allocate.ledgers import Books, container, resized
from tests.allocate.machines import GI, OPTION_SETS, machine

FULL, STRICT = CpuOption.FULL_PCPUS_ONLY, CpuOption.STRICT_RESERVATION


def random_books(rng: Random) -> Books:
    sockets, nodes = rng.choice([(1, 1), (2, 2), (1, 2), (2, 4)])
    topology = machine(sockets=sockets, nodes=nodes, caches=4, cores=rng.choice([4, 8, 12]))
    options = rng.choice(OPTION_SETS) | ({STRICT} if rng.random() < 0.2 else set())
    policy = Policy(options, rng.choice(list(TopologyPolicy)), rng.choice(list(Scope)), rng.random() < 0.5)
    reserved = reserved_by_quantity(topology, 2 if FULL in options else rng.randint(1, 2))
    return Books(Machine(topology, policy, reserved, 2 * GI, {"eth1": nodes - 1}))


def random_container(rng: Random, name: str) -> ContainerSpec:
    return container(name, rng.choice([0.5, 1.5, 1, 1, 2, 2, 2, 3, 4, 4, 6]), rng.choice([1, 1, 2, 5, 12]))


def random_containers(rng: Random) -> tuple[ContainerSpec, ...]:
    roles = [*rng.choices(["init", "init", "sidecar"], k=rng.randint(0, 4)), *["app"] * rng.randint(1, 2)]
    return tuple(random_container(rng, f"{role}{i}") for i, role in enumerate(roles))


def live_specs(books: Books) -> dict[str, Pod]:
    return {uid: record.spec for uid, record in books.records.items() if record.live}


def schedulable(books: Books, specs: dict[str, Pod]) -> bool:
    topology, reserved = books.machine.topology, books.machine.reserved
    # The shared pool keeps one CPU where no reserved CPU can serve it.
    spare = STRICT in books.machine.policy.options or reserved.isdisjoint(topology.online)
    memory = sum(s.peak({c.name: c.memory["memory"] for c in s.containers}) for s in specs.values())
    return (
        sum(spec.effective_request for spec in specs.values()) <= len(topology.online - reserved) - spare
        and memory <= 16 * GI * len(topology.memory) - books.machine.reserved_memory
    )


def random_event(rng: Random, books: Books, overbook: bool) -> tuple[str, str]:
    """Returns what happened, and the pod that was resized."""
    specs, roll = live_specs(books), rng.random()
    uid = rng.choice(list(specs)) if specs else ""
    if roll < 0.45 or not uid:
        uid, containers = f"pod{len(books.records)}", random_containers(rng)
        if overbook or schedulable(books, {**specs, uid: Pod(uid, "", "", containers)}):
            books.add(uid, *containers, near=rng.choice(["", "", "eth1"]))
            return f"add {uid} {[(c.name, c.milli_cpu, c.memory['memory'] // GI) for c in containers]}", ""
    elif roll < 0.6:
        books.change(uid, init_finished=not (specs[uid].inits and books.records[uid].init_finished))
        return f"{uid} init_finished={books.records[uid].init_finished}", ""
    elif roll < 0.72:
        books.change(uid, live=False)
        return f"end {uid}", ""
    elif roll < 0.92:
        new = random_container(rng, rng.choice(specs[uid].long_running).name)
        if overbook or schedulable(books, {**specs, uid: resized(specs[uid], new)}):
            books.resize(uid, new)
            return f"resize {uid} {new.name} {new.milli_cpu} {new.memory['memory'] // GI}", uid
    else:
        offline = CpuSet(rng.sample(list(books.whole.online), rng.choice([0, 1, 2])))
        books.set_offline(offline)
        return f"offline {offline}", ""
    return "", ""


def at_once(spec: Pod) -> list[list[str]]:
    """Each set of containers that run together."""
    moments, sidecars = [], []
    for c in spec.containers:
        if c.role is Role.INIT:
            moments.append([*sidecars, c.name])
        else:
            sidecars.append(c.name)
    return [*moments, sidecars]


def check_cpus(books: Books) -> None:
    pods, topology, specs = books.ledger.pods, books.machine.topology, live_specs(books)
    assert pods.keys() <= specs.keys(), "an ended pod holds something"
    assert all(a.held.isdisjoint(b.held) for a, b in combinations(pods.values(), 2)), "two pods on a CPU"
    assert books.ledger.exclusive <= topology.online - books.machine.reserved, "a reserved or offline CPU"
    shared = Plan.of(books.ledger, topology, books.machine.policy).shared.cpus
    assert shared and shared.isdisjoint(books.ledger.exclusive), "no shared pool"
    for uid, entry in pods.items():
        spec = specs[uid]
        assert len(entry.held) <= spec.effective_request, "more than the pod's need"
        assert all(len(books.cpus(uid, c.name)) <= c.exclusive_cpus for c in spec.containers), "too many"
        for names in at_once(spec):
            together = [cpu for name in names for cpu in books.cpus(uid, name)]
            assert len(together) == len(set(together)), "two containers on a CPU"
        if books.records[uid].init_finished:
            assert not {c.name for c in spec.inits} & {*entry.cpus, *entry.memory}, "a finished init holds on"


def due(books: Books) -> list[tuple[str, ContainerSpec]]:
    return [
        (uid, c)
        for uid, spec in live_specs(books).items()
        for c in (spec.long_running if books.records[uid].init_finished else spec.containers)
    ]


def check_everyone_is_served(books: Books) -> None:
    if schedulable(books, live_specs(books)):
        for uid, c in due(books):
            assert len(books.cpus(uid, c.name)) == c.exclusive_cpus, "a scheduled container lacks CPUs"


def check_memory(books: Books) -> None:
    booked: Counter[int] = Counter()
    for uid, entry in books.ledger.pods.items():
        spec = books.records[uid].spec
        assert books.machine.policy.pin_memory or not entry.memory, "memory pinned unasked"
        for name, grant in entry.memory.items():
            size = sum(sizes["memory"] for sizes in grant.values())
            assert size == spec.container(name).memory["memory"], "the limit does not fit"
        for node in books.whole.memory:
            on_node = {name: grant[node]["memory"] for name, grant in entry.memory.items() if node in grant}
            booked[node] += max(sum(on_node.get(name, 0) for name in names) for names in at_once(spec))
    each = 16 * GI - books.machine.reserved_memory // len(books.whole.memory)
    assert all(size <= each for size in booked.values()), "a node's memory is overcommitted"


def check_nobody_moved(books: Books, before: Ledger, resized_uid: str) -> None:
    online = books.machine.topology.online
    if online <= before.exclusive:
        return  # someone has to make room for the shared pool
    for uid, c in due(books):
        entry = before.pods.get(uid, Entry())
        old, new = entry.cpus.get(c.name, EMPTY) & online, books.cpus(uid, c.name)
        # An init container runs on its successors' CPUs, so it follows when they change.
        disturbed = uid == resized_uid or any(
            entry.cpus.get(o.name, EMPTY) != books.cpus(uid, o.name)
            for o in books.records[uid].spec.long_running
        )
        if c.role is Role.INIT and (disturbed or not entry.held <= online):
            continue
        assert new <= old if len(old) > c.exclusive_cpus else old <= new, "a container was moved"
        if c.name in entry.memory and (mems := books.mems(uid, c.name)):
            assert set(entry.memory[c.name]) <= set(mems), "a container lost a memory node"


def live_a_life(seed: int) -> None:
    rng = Random(seed)
    books, overbook, story = random_books(rng), rng.random() < 0.25, []
    for _ in range(40):
        before = books.ledger
        event, resized_uid = random_event(rng, books, overbook)
        if not event:
            continue
        story.append(event)
        try:
            check_cpus(books)
            check_memory(books)
            if FULL not in books.machine.policy.options:
                check_everyone_is_served(books)
            check_nobody_moved(books, before, resized_uid)
            assert books.next_ledger() == books.ledger, "a second call changes the ledger"
        except AssertionError as error:
            error.add_note("\n".join(map(str, [f"{seed=}", books.machine, *story, before, books.ledger])))
            raise


def test_invariants_hold_through_random_lives():
    # The last two reach a core that lost a thread under full-pcpus-only, which is rare.
    for seed in [*range(50), 571, 1420]:
        live_a_life(seed)


def test_a_pod_fits_in_exactly_its_need_however_the_free_cpus_lie():
    rng = Random(5)
    for _ in range(600):
        books = random_books(rng)
        whole_cores = FULL in books.machine.policy.options
        roles = [*rng.choices(["init", "sidecar"], k=rng.randint(2, 4)), "app"]
        sizes = [2, 4, 6] if whole_cores else [1, 1, 2, 3, 5]
        containers = [container(f"{role}{i}", rng.choice(sizes)) for i, role in enumerate(roles)]
        need = Pod("", "", "", tuple(containers)).effective_request
        pieces = books.whole.cores if whole_cores else [CpuSet([cpu]) for cpu in books.whole.online]
        if need >= len(books.whole.online) or STRICT in books.machine.policy.options:
            continue
        free = union(rng.sample(pieces, need // len(pieces[0])))
        books.machine = replace(books.machine, reserved=books.whole.online - free)
        books.add("pod", *containers)
        check_cpus(books)
        check_everyone_is_served(books)
