"""What `gpuc bench` shows."""

from gpuc.cli.descriptions import describe_ops
from gpuc.cli.measuring import CpuTime, Latency, Profile, ProgramTime, Report
from gpuc.cli.tables import print_table
from gpuc.units import count, human_bytes, human_count

_STARTUP_STEPS = {"device": "device", "load": "load", "link": "shaders and weights", "first_run": "first run"}


def print_report(report: Report) -> None:
    """The summary comes last, where a terminal leaves it in sight."""
    _print_programs(report.profile)
    print()
    rows = [_latency_row("gpuc", report.latency_ms)]
    if report.cpu.latency_ms:
        rows.append(_latency_row("CPU", report.cpu.latency_ms))
    headers = ["Host to host, ms", "Median", "90%", "99%", "Min", "Max", "Runs"]
    print_table(headers, rows, right=headers[1:])
    print()
    print_table(["", ""], _facts(report))


def _print_programs(profile: Profile) -> None:
    total = sum(program.ms for program in profile.programs)
    rows = [_program_row(index, program, total) for index, program in enumerate(profile.programs)]
    headers = ["#", "µs", "Share", "FLOPs", "GFLOP/s", "Bytes", "GB/s", "Source ops"]
    print_table(headers, rows, right=headers[:-1], cut=True)


def _program_row(index: int, program: ProgramTime, total_ms: float) -> tuple[object, ...]:
    def rate(amount: int) -> str:
        return f"{amount / program.ms / 1e6:,.1f}" if program.ms else ""

    time = f"{1e3 * program.ms:,.1f}", f"{program.ms / total_ms:.1%}" if total_ms else ""
    work = human_count(program.flops), rate(program.flops), human_bytes(program.bytes), rate(program.bytes)
    return index, *time, *work, describe_ops(program.source_ops)


def _latency_row(name: str, latency: Latency) -> tuple[object, ...]:
    times = latency.p50, latency.p90, latency.p99, latency.min, latency.max
    return name, *(f"{time:,.3f}" for time in times), f"{latency.runs:,}"


def _facts(report: Report) -> list[tuple[str, str]]:
    profile = report.profile
    steps = ", ".join(f"{_STARTUP_STEPS[step]} {ms:,.1f}" for step, ms in report.startup_ms.items())
    programs = f"{profile.gpu_ms:,.3f} ms for {count(len(profile.programs), 'program')}"
    if profile.batch != report.batch:
        programs += f", in each chunk of {count(profile.batch, 'sample')}"
    if profile.timer == "clock":
        programs += ". With no GPU timer, each row above includes a wait for the device"
    throughput = 1e3 * report.batch / report.latency_ms.mean
    return [
        ("Device", f"{report.renderer}, {report.driver}"),
        ("Model", f"{report.target}, {report.precision}, batch {report.batch:,}: {throughput:,.1f} samples a second"),
        ("Programs", programs),
        ("Transfers", f"upload {profile.upload_ms:,.3f} ms, download {profile.download_ms:,.3f} ms"),
        ("Start-up", f"{sum(report.startup_ms.values()):,.1f} ms: {steps}"),
        *([("Outputs", _agreement(report.cpu))] if report.cpu.latency_ms else []),
        ("CPU", _verdict(report)),
    ]


def _agreement(cpu: CpuTime) -> str:
    gaps = [] if cpu.error is None else [f"{cpu.error:.1e} of an output's largest value"]
    gaps += [] if cpu.steps is None else [count(cpu.steps, "integer step")]
    return f"differ from the CPU's by at most {' and '.join(gaps)}"


def _verdict(report: Report) -> str:
    cpu = report.cpu
    if not cpu.latency_ms:
        return f"not timed: {cpu.unavailable}"
    ratio = cpu.latency_ms.p50 / report.latency_ms.p50
    winner = f"gpuc is faster, at {ratio:.2f}x" if ratio > 1 else f"the CPU is faster, at {1 / ratio:.2f}x"
    return f"{cpu.runtime} on {count(cpu.threads or 1, 'thread')}: {winner} the speed"
