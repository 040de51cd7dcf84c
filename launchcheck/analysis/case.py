"""The evidence, with what every rule derives from it worked out once."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from launchcheck.analysis.gpu_expectation import is_told_to_use_the_cpu, why_gpus_are_expected
from launchcheck.analysis.group import is_a_jax_job, torch_backend, torch_group_doubt, why_several_groups
from launchcheck.analysis.jax_devices import chosen_devices
from launchcheck.analysis.visibility import ORDER_VARIABLE, Visible, as_the_driver_says, find_gpu, visible_gpus
from launchcheck.model.enums import Device, Level
from launchcheck.model.evidence import Evidence
from launchcheck.model.measurements import DeviceSeen, DriverView, Package
from launchcheck.model.node import Gpu, NodeFacts
from launchcheck.model.plan import UNKNOWN, VISIBLE, Rank
from launchcheck.model.program import GPU_FRAMEWORKS, Program, ProgramKind
from launchcheck.model.report import Placement


@dataclass(frozen=True)
class Assignment:
    """Where a rank is predicted to land."""

    rank: Rank
    node: NodeFacts
    listed: str | None  # its CUDA_VISIBLE_DEVICES
    visible: Visible
    ordinal: int

    @cached_property
    def gpu(self) -> Gpu | None:
        return self.visible.gpus[self.ordinal] if self.ordinal < len(self.visible.gpus) else None

    def placement(self) -> Placement:
        rank, gpu = self.rank, self.gpu
        if gpu is None:
            return Placement(rank.rank, rank.host, self.ordinal)
        return Placement(rank.rank, rank.host, self.ordinal, gpu.index, gpu.uuid, gpu.pci)


def _takes_every_gpu(assignments: Sequence[Assignment]) -> bool:
    taken = {assignment.gpu.index for assignment in assignments if assignment.gpu}
    return len(taken) == len(assignments[0].node.gpus)


class Case:
    """The evidence of one check, and what several rules derive from it. Each part is worked out once, on first use."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.plan = evidence.plan
        self.request = evidence.request
        self.trial = evidence.job_trial

    @cached_property
    def why_no_ranks(self) -> str | None:
        if self.request.passed_before:
            return "this layout has passed earlier in the script"
        return self.plan.static_because

    @cached_property
    def starts_ranks(self) -> bool:
        return self.request.level.starts_ranks and not self.why_no_ranks

    @cached_property
    def can_pair_hosts(self) -> bool:
        """Whether launchcheck can start ranks on some hosts only: from outside, or through its copies inside the job."""
        return bool(self.plan.remote or self.evidence.cluster or (self.evidence.copies > 1 and self.evidence.survey))

    @cached_property
    def files_doubt(self) -> str | None:
        """torchrun starts no rank until every host has joined, and the first often prepares files before it does."""
        plan = self.plan
        is_a_later_host = plan.group and plan.group.least_hosts > 1 and not (plan.port or plan.remote)
        if is_a_later_host and self.evidence.copies <= 1 and self.request.level != Level.PLAN:
            return "the first host may make it before it joins"
        return None

    @cached_property
    def gpu_reason(self) -> str | None:
        return why_gpus_are_expected(self.evidence)

    @cached_property
    def device(self) -> Device:
        return Device.CUDA if self.gpu_reason else Device.CPU

    @cached_property
    def own_visible(self) -> str | None:
        """CUDA_VISIBLE_DEVICES, where the program sets it itself."""
        return self.plan.program.variables.get(VISIBLE) if self.plan.program else None

    @cached_property
    def leaves_gpus_alone(self) -> bool:
        """Whether the program is seen to use no GPU, even if the job has some."""
        if self.plan.program is None or self.request.device != Device.AUTO:
            return False
        hides_gpus = self.own_visible is not None and self.own_visible.strip() in ("", "-1")
        return self.plan.program.stays_on_cpu or hides_gpus or is_told_to_use_the_cpu(self.plan)

    @cached_property
    def probe_device(self) -> Device:
        return Device.CPU if self.leaves_gpus_alone else self.device

    @cached_property
    def hosts(self) -> list[tuple[NodeFacts, list[Rank]]]:
        """The job's hosts of which there are facts, with their ranks."""
        ranks: dict[str, list[Rank]] = {}
        for rank in self.plan.ranks:
            ranks.setdefault(rank.host, []).append(rank)
        return [(node, ranks[node.host]) for node in self.evidence.nodes if node.host in ranks]

    @cached_property
    def unseen_hosts(self) -> list[str]:
        """The job's hosts of which there are no facts."""
        return [host for host in self.plan.hosts if self.evidence.node(host) is None]

    @cached_property
    def assignments(self) -> dict[str, list[Assignment]]:
        """By host, where GPUs are expected and known."""
        if self.device != Device.CUDA:
            return {}
        return {node.host: self._assign(node, ranks) for node, ranks in self.hosts if self._can_predict(node, ranks[0])}

    def _can_predict(self, node: NodeFacts, rank: Rank) -> bool:
        if UNKNOWN in (self.plan.variable(rank, VISIBLE) or ""):
            return False
        return node.gpus_known or self._listed(node.host) is not None

    @cached_property
    def assigned_gpus(self) -> list[Gpu]:
        """One for each rank that is predicted to get a GPU."""
        return [each.gpu for assignments in self.assignments.values() for each in assignments if each.gpu]

    @cached_property
    def placements(self) -> list[Placement]:
        """What a rank saw for itself takes the place of the prediction."""
        placed = {place.rank: place for place in self.confirmed_placements()}
        for assignments in self.assignments.values():
            for assignment in assignments:
                if assignment.rank.rank not in placed:
                    placed[assignment.rank.rank] = assignment.placement()
        return [placed[rank] for rank in sorted(placed)]

    def confirmed_placements(self) -> Iterator[Placement]:
        if self.trial is None:
            return
        for result in self.trial.ranks:
            seen = result.device
            if seen and (seen.uuid or seen.pci):
                node = self.evidence.node(result.host)
                gpu = find_gpu(node, seen) if node else None
                index = gpu.index if gpu else None
                yield Placement(result.rank, result.host, seen.ordinal, index, seen.uuid, seen.pci, confirmed=True)

    @cached_property
    def _driver_views(self) -> dict[str, DriverView]:
        return {rank.host: rank.driver for rank in reversed(list(self.evidence.results())) if rank.driver}

    def driver_view(self, host: str) -> DriverView | None:
        """As the host's first rank would see it."""
        return self._driver_views.get(host)

    def _listed(self, host: str) -> tuple[DeviceSeen, ...] | None:
        view = self.driver_view(host)
        return view.devices if view else None

    @cached_property
    def packages(self) -> tuple[Package, ...]:
        return next((rank.packages for rank in self.evidence.results() if rank.packages), ())

    def surely_imports(self, package: str) -> bool:
        return bool(self.plan.program and self.plan.program.imports_any((package,), certainly=True))

    @cached_property
    def uses_torch_group(self) -> bool:
        return torch_group_doubt(self.plan, self.probe_device) is None

    @property
    def meets_at_the_launchers_port(self) -> bool:
        group = self.plan.program.group if self.plan.program else None
        return self.uses_torch_group and not (group and group.has_own_rendezvous)

    @cached_property
    def torch_backend(self) -> str:
        return torch_backend(self.plan, self.probe_device)

    def _assign(self, node: NodeFacts, ranks: list[Rank]) -> list[Assignment]:
        values = [self.plan.variable(rank, VISIBLE) for rank in ranks]
        order = self.plan.variable(ranks[0], ORDER_VARIABLE)
        views = {value: visible_gpus(node, value, order) for value in set(values)}
        listed = self._listed(node.host)
        if listed is not None:
            views[values[0]] = as_the_driver_says(node, views[values[0]], listed)
        own_gpus = len(views) > 1 and len(set(values)) == len(values)
        return [
            Assignment(rank, node, value, views[value], self.ordinal(rank, own_gpus, len(views[value].gpus)))
            for rank, value in zip(ranks, values, strict=True)
        ]

    @cached_property
    def chosen_ordinals(self) -> tuple[int, ...]:
        choice = self.plan.program.device_choice if self.plan.program else None
        return choice.ordinals if choice and not self.plan.task_of and self.own_visible is None else ()

    def ordinal(self, rank: Rank, own_gpus: bool = False, visible: int | None = None) -> int:
        """cuda:LOCAL_RANK; or cuda:0 where the launcher gives each task its own GPU and the program does not insist."""
        if self.is_a_jax_job:
            return max(chosen_devices(self.plan, rank), default=0)
        if self.chosen_ordinals and (visible is None or max(self.chosen_ordinals) < visible):
            return self.chosen_ordinals[min(rank.local_rank, len(self.chosen_ordinals) - 1)]
        is_slurm_task_with_one = self.plan.task_of is not None and visible == 1 and "SLURM_LOCALID" in self.plan.env
        if (own_gpus or self.plan.binds_gpus or is_slurm_task_with_one) and not self._picks_by_local_rank:
            return 0
        stated = rank.env.get("LOCAL_RANK", "")
        local_rank = int(stated) if stated.isdecimal() else rank.local_rank
        if visible and local_rank >= visible and self._may_have_its_own_gpus(rank) and not self._picks_by_local_rank:
            return 0
        return local_rank % visible if visible and self.shares_gpus_out else local_rank

    def _may_have_its_own_gpus(self, rank: Rank) -> bool:
        """Of ranks that are started or checked one by one, it is not known which GPUs the others are shown."""
        return len(self.plan.ranks) == 1 and self.plan.variable(rank, VISIBLE) is not None

    @cached_property
    def shares_gpus_out(self) -> bool:
        """Whether ranks past the last GPU start again at the first."""
        return bool(self.plan.program and self.plan.program.shares_gpus_out) and not self._picks_by_local_rank

    @cached_property
    def is_a_jax_job(self) -> bool:
        return is_a_jax_job(self.plan)

    @cached_property
    def _picks_by_local_rank(self) -> bool:
        program = self.plan.program
        return bool(program and program.device_choice and program.device_choice.by_local_rank)

    @cached_property
    def mapping_doubt(self) -> str | None:
        """Why the ranks might not go to the GPUs predicted for them."""
        program = self.plan.program
        if program is None or program.kind == ProgramKind.OTHER:
            return "the program is not Python, and may pick its GPU another way"
        if program.kind == ProgramKind.UNSEEN:
            return "the program could not be read, and may pick its GPU another way"
        if self.plan.layout_guessed and self.plan.traits.is_scheduler:
            return "Slurm may spread the tasks over the hosts another way"
        if self.plan.layout_guessed and self.plan.traits.implies_mpi:
            return "MPI or the scheduler may spread the ranks over the hosts another way"
        if self.own_visible is not None:
            return f"the program sets {VISIBLE} itself"
        if self.is_a_jax_job:
            return "JAX may do without that GPU, or run on the CPU"
        if not self._picks_by_local_rank and (doubt := why_several_groups(self.plan)):
            return doubt
        if program.needs_a_gpu_a_rank or self._has_no_source:
            return self.other_gpus_doubt
        return self._why_source_proves_no_mapping(program)

    @cached_property
    def has_spare_gpus(self) -> bool:
        """Whether every host shows more GPUs than it has ranks."""
        hosts = self.assignments.values()
        return bool(hosts) and all(len(each) < len(each[0].visible.gpus) for each in hosts)

    @cached_property
    def other_gpus_doubt(self) -> str | None:
        """Where the program picks GPUs that were not followed, and every host has some that no rank has tried."""
        choice = self.plan.program.device_choice if self.plan.program else None
        if choice is None or not self.has_spare_gpus:
            return None
        place = choice.changed_at if choice.by_local_rank or choice.ordinals else choice.place
        return place and f"the program may pick other GPUs ({place})"

    def _why_source_proves_no_mapping(self, program: Program) -> str:
        choice = program.device_choice
        if choice and not choice.by_local_rank:
            return f"the program picks its device another way ({choice.place}: {choice.text})"
        if program.kind == ProgramKind.PACKAGED:
            return f"{program.name} may be set to share GPUs, or to use none"
        if program.source_read and not program.imports_any(tuple(GPU_FRAMEWORKS)):
            return "the program imports no GPU framework"
        if self.plan.left_out:
            return f"{self.plan.left_out}, and may change the program"
        if choice:
            after = f", after {program.gap}" if program.gap else ""
            return f"{choice.place} may not be reached as it is written{after}"
        return "the program is not seen to give each rank a GPU of its own"

    @property
    def _has_no_source(self) -> bool:
        """When the program's file is not there to read, its ranks are taken to use cuda:LOCAL_RANK."""
        missing = any(mistake.code == "program-not-found" for mistake in self.plan.mistakes)
        return missing and not (self.plan.left_out or (self.plan.program and self.plan.program.source_read))

    @cached_property
    def gpu_doubt(self) -> str | None:
        """Why the job might do without a GPU."""
        program = self.plan.program
        if self.request.device == Device.CUDA or (self.plan.gpu_flag and not self.plan.ranks):
            return None
        if program is None or program.kind in (ProgramKind.OTHER, ProgramKind.UNSEEN):
            return "the program could not be read, and may use no GPU"
        if program.source_read and not program.imports_any(tuple(GPU_FRAMEWORKS)):
            return "the program imports no GPU framework"
        return "the program is seen to use no GPU" if self.leaves_gpus_alone else None

    @cached_property
    def gpu_use_doubt(self) -> str | None:
        """Why a fault of the only GPU that the job sees might not touch it."""
        program = self.plan.program
        if self.request.device == Device.CUDA or program is None or program.needs_a_gpu_a_rank:
            return None
        return "the program is not seen to use a GPU in every run" if program.may_do_without_gpus else None

    def fence_doubt(self, node: NodeFacts, listed: str | None, ordinal: int) -> str | None:
        """Of a host that Slurm has yet to choose, only the job's share is known. `listed` is CUDA_VISIBLE_DEVICES."""
        reaches_past_its_share = listed is None or (listed not in ("", "-1") and len(listed.split(",")) > ordinal)
        if reaches_past_its_share and node.host in self.plan.unnamed_hosts and not self.request.inventory:
            return "where Slurm does not fence GPUs off, the job can take more than it asks for"
        return None

    def is_sure_to_use(self, assignments: Sequence[Assignment], indexes: Sequence[int]) -> bool:
        """Whether one of these GPUs is bound to be used, given that some rank is predicted to land on one."""
        no_other = all(gpu.index in indexes for assignment in assignments for gpu in assignment.visible.gpus)
        if self.mapping_doubt:
            may_do_without = self.gpu_doubt or self.gpu_use_doubt or self.own_visible is not None
            return no_other and not may_do_without
        if assignments[0].visible.order_guessed:  # any of the host's GPUs may be the one that is shown
            return all(gpu.index in indexes for gpu in assignments[0].node.gpus) or _takes_every_gpu(assignments)
        return True

    def host_of(self, ranks: Iterable[int]) -> tuple[str, ...]:
        last = len(self.plan.ranks) - 1  # a spawn trial has more ranks than the plan
        return tuple(dict.fromkeys(self.plan.ranks[min(rank, last)].host for rank in ranks if last >= 0))
