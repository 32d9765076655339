"""What the compiler knows of a device: its limits, and the constants of the cost model. Times are in cycles."""

from dataclasses import dataclass, field, replace

from gpuc.artifact.records import Limits


@dataclass(frozen=True)
class Target:
    """The defaults describe a large GPU of today, held to the limits that every ES 3.1 device meets."""

    name: str = "portable"
    limits: Limits = field(default_factory=Limits)
    accumulators: int = 4
    """The most vec4 sums that a thread keeps. Mobile GPUs spill registers with more."""
    cores: int = 128
    subgroup: int = 32
    """Threads that run in lockstep."""
    issue: float = 4
    """Instructions that a core starts in a cycle, each for a whole subgroup."""
    registers: int = 65536
    """In a core. They bound how many workgroups it runs at once."""
    load: float = 1
    """What a subgroup's load takes for each 128 bytes that it touches."""
    least_load: float = 2
    bandwidth: float = 40
    """Bytes that reach a core from memory in a cycle."""
    latency: float = 400
    loads_in_flight: float = 12
    barrier: float = 80
    launch: float = 60
    """Of one workgroup."""
    dispatch: float = 7000

    def for_batches(self) -> "Target":
        """The share of the device that each sample has in a batch of middling size."""
        return replace(self, cores=max(self.cores // 8, 1), dispatch=self.dispatch / 8)


def target_for_device(limits: Limits, cores: int | None, software: bool) -> Target:
    """`cores` is None where the driver does not tell, which is so for all but large discrete GPUs."""
    limits = replace(limits, extensions=())
    if software:
        return Target(
            "host", limits, accumulators=16, cores=cores or 1, subgroup=8, issue=2, registers=1 << 30, load=0,
            least_load=30, bandwidth=16, latency=0, barrier=2000, launch=1000, dispatch=100_000,
        )  # fmt: skip
    return Target("host", limits, accumulators=16, cores=cores) if cores else Target("host", limits, cores=16)
