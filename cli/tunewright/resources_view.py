"""What `tunewright check` prints of a job's memory and disk."""

from rich.console import Console

from tunewright_api.findings import Memory, Resources


def show_resources(console: Console, found: Resources) -> None:
    _memory(console, found.memory)
    on_gpu = found.memory.device == "cuda"
    heading = f"{'Peak by stage, in GiB':<21}{'per GPU':>13}" if on_gpu else "Peak by stage, in GiB"
    console.print(f"\n{heading}{'host memory':>13}{'local disk':>13}", style="bold")
    for stage in found.stages:
        sizes = [stage.gpu_memory] * on_gpu + [stage.host_memory, stage.disk]
        console.print(f"  {stage.name:<19}" + "".join(f"{size:>13.1f}" for size in sizes))
    host = found.host_memory
    _verdict(console, host.fits, f"{host.available:g} GiB of host memory per worker")
    for advice in filter(None, (host.advice, found.disk.advice)):
        console.print(f"  {advice}")


def _verdict(console: Console, fits: bool, where: str) -> None:
    verdict, style = ("It fits", "green") if fits else ("It does not fit", "bold red")
    console.print(f"  {verdict} in {where}.", style=style)


def _memory(console: Console, memory: Memory) -> None:
    holder = "GPU" if memory.device == "cuda" else "CPU worker"
    about = "about" if memory.activations is not None else "more than"
    heading = f"Memory per {holder} in {memory.precision}: {about} {memory.total:.1f} GiB"
    console.print(f"\n{heading}", style="bold")
    for name in ("weights", "optimizer", "activations", "runtime"):
        if (size := getattr(memory, name)) == 0 and name == "optimizer":
            continue
        console.print(f"  {name:<19}{'unknown' if size is None else f'{size:.1f} GiB':>13}")
    if memory.offloaded:
        console.print(f"  Each process also keeps {memory.offloaded:.1f} GiB in host memory.")
    if memory.fits is not None:
        whose = "" if memory.device == "cuda" else ", which Ray leaves of compute.memory"
        _verdict(console, memory.fits, f"{memory.available:g} GiB{whose}")
    if memory.advice:
        console.print(f"  {memory.advice}")
