"""What the compiler knows of a device: its limits, and the constants of the cost model. Times are in cycles."""

from dataclasses import dataclass, field, replace

from gpuc.artifact.records import Limits

SUBGROUPS = "GL_KHR_shader_subgroup"
HALVES = "GL_NV_gpu_shader5"
DIRECTIVES = {SUBGROUPS: "GL_KHR_shader_subgroup_clustered", HALVES: HALVES}
"""The extensions that shaders can use, each with its name in GLSL."""


@dataclass(frozen=True)
class Target:
    """The defaults are `portable`: constants fitted on an NVIDIA H200, held to what every ES 3.1 device can do."""

    name: str = "portable"
    limits: Limits = field(default_factory=Limits)
    accumulators: int = 4
    """The most vec4 sums that a thread keeps. Mobile GPUs spill registers with more."""
    thrift: float = 0.5
    """How much work counts even where a core would otherwise idle, since the real device may have far fewer."""
    cores: int = 128
    subgroup: int = 32
    """Threads that run in lockstep."""
    registers: int = 65536
    resident_threads: int = 1024
    """With the registers, this bounds how many workgroups a core runs at once."""
    issue: float = 3.9
    """Instructions that a core starts in a cycle, each for a whole subgroup."""
    stall: float = 1.7
    """From one instruction of a thread to its next."""
    line: float = 1
    """What a subgroup's load takes for each 128 bytes that it touches."""
    least_load: float = 4.2
    bandwidth: float = 150
    """Bytes that reach a core from memory in a cycle."""
    latency: float = 420
    loads_in_flight: float = 10
    barrier: float = 53
    launch: float = 55
    """Of one workgroup."""
    dispatch: float = 11_000
    code: float = 0
    """What each load or store in a shader's text is charged, for the driver's time in compiling it."""
    relay_threads: tuple[int, ...] = ()
    """The workgroup sizes to try for relays. These need a GPU on which a workgroup that has started keeps running."""
    handover: float = 3000
    """From one level of a relay to the next."""
    threads: int = 0
    """If not 0, the size that every workgroup must have."""
    relayed: bool = False
    """Whether kernels run within a relay: one workgroup to a core, whose cache does not hold their operands."""

    def for_batches(self) -> "Target":
        """The share of the device that each sample has in a batch of middling size."""
        return replace(self, cores=max(self.cores // 16, 1), dispatch=self.dispatch / 16, relay_threads=())

    def ways(self) -> list["Target"]:
        """The device as a kernel finds it in a dispatch of its own, and then in each kind of relay."""
        return [self, *map(self.as_relay, self.relay_threads)]

    def as_relay(self, threads: int) -> "Target":
        limits = replace(self.limits, shared_bytes=self.limits.shared_bytes - 16)  # A ticket takes one quad.
        half = self.handover / 2
        return replace(
            self, limits=limits, relayed=True, launch=half, dispatch=half, threads=threads, resident_threads=threads
        )


def target_for_device(limits: Limits, cores: int | None, vendor: str, software: bool) -> Target:
    """`cores` is None where the driver does not tell."""
    host = Target("host", replace(limits, extensions=()))
    if software:
        return replace(host, accumulators=16, thrift=0, cores=cores or 1, **_PROCESSOR)
    if not cores or "NVIDIA" not in vendor:
        return host
    usable = replace(limits, extensions=tuple(name for name in DIRECTIVES if name in limits.extensions))
    return replace(host, limits=usable, accumulators=16, thrift=0, cores=cores, relay_threads=(512, 1024))


# llvmpipe loads one lane at a time, which is nearly all of its running time and of its compiling time.
_PROCESSOR: dict = {
    "subgroup": 8, "registers": 1 << 30, "issue": 1, "stall": 0, "line": 0, "least_load": 600, "latency": 0,
    "barrier": 2000, "launch": 2000, "dispatch": 150_000, "code": 500_000,
}  # fmt: skip
