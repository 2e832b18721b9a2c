"""Renders the output of `irrlicht machine`: gauges, a memory chart and the top processes."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from irrlicht_cli.output import (
    format_growth_rate,
    format_pid,
    make_cell,
    make_table,
    make_truncated_cell,
)
from irrlicht_cli.session_table import LEVEL_STYLES, shorten_session_id
from irrlicht_cli.text import UNKNOWN, format_percent
from irrlicht_ipc.formatting import format_size
from irrlicht_ipc.models.machine import Gpu, GpuProcess, Health, HistoryPoint, Level, ProcessList

CHART_SPAN_S = 600
MAX_CHART_CELLS = 50
"""Keeps a cell longer than the 10 s between samples, so only a real gap leaves one empty."""
CHART_ROWS = 4
BAR_CELLS = 20
BLOCKS_BY_EIGHTHS = " ▁▂▃▄▅▆▇█"


def render_machine(
    health: Health,
    history: Sequence[HistoryPoint],
    process_list: ProcessList,
    gpus: Sequence[Gpu],
    width: int,
    host: str | None,
    session_ids: Sequence[str],
) -> Iterator[RenderableType]:
    """Yield the gauges, the memory chart and the process tables, for `width` cells."""
    yield _render_gauges(health, gpus)
    yield render_memory_chart(history, health.sampled_at, max(20, min(MAX_CHART_CELLS, width - 10)))
    if process_list.consumers:
        yield _render_consumers(process_list, session_ids)
    yield _render_processes(process_list, session_ids)
    gpu_processes = [process for gpu in gpus for process in gpu.processes]
    if gpu_processes:
        yield _render_gpu_processes(gpu_processes, host, session_ids)


def render_memory_chart(history: Sequence[HistoryPoint], now: float, cell_count: int) -> Text:
    """Return a chart of the peak memory use in each of `cell_count` intervals before `now`.

    The scale is always 0 to 100%, so a tall bar means that memory is nearly exhausted.
    """
    heights_in_eighths = [0] * cell_count
    for point in history:
        age_s = now - point.at
        if 0 <= age_s < CHART_SPAN_S:
            cell = cell_count - 1 - int(age_s / CHART_SPAN_S * cell_count)
            heights_in_eighths[cell] = max(
                heights_in_eighths[cell], 1, round(point.memory_pct / 100 * 8 * CHART_ROWS)
            )
    lines = []
    for row in reversed(range(CHART_ROWS)):
        bars = "".join(
            BLOCKS_BY_EIGHTHS[max(0, min(8, height - 8 * row))] for height in heights_in_eighths
        )
        lines.append(Text.assemble((f"{100 * (row + 1) // CHART_ROWS:>7}% │", "dim"), bars))
    start_label = f"{CHART_SPAN_S // 60} min ago"
    return Text("\n").join(
        [*lines, Text(f"{'memory':<10}{start_label:<{cell_count - 3}}now", "dim")]
    )


def _render_gauges(health: Health, gpus: Sequence[Gpu]) -> Table:
    table = make_table("", "", ">", "*")
    table.show_header = False

    def add_gauge(name: str, level: Level, used_pct: float | None, detail: str) -> None:
        style = "" if level == "healthy" else LEVEL_STYLES[level]
        filled_cells = min(BAR_CELLS, round((used_pct or 0) / 100 * BAR_CELLS))
        bar = Text.assemble(
            "█" * filled_cells, ("░" * (BAR_CELLS - filled_cells), "dim"), style=style
        )
        usage_cells = ("", "") if used_pct is None else (bar, format_percent(used_pct))
        table.add_row(
            name, *usage_cells, make_cell(f"{detail} ({level})" if style else detail, style)
        )

    for name, gauge in (("Memory", health.memory), ("Swap", health.swap)):
        amount = f"{format_size(gauge.used_bytes)} of {format_size(gauge.total_bytes)}"
        add_gauge(name, gauge.level, gauge.used_pct, amount if gauge.total_bytes else "none")
    disk = health.disk
    if disk:
        used_pct = 100 - 100 * disk.free_bytes / disk.total_bytes if disk.total_bytes else None
        add_gauge(
            "Disk", disk.level, used_pct, f"{format_size(disk.free_bytes)} free at {disk.path}"
        )
    for gpu in gpus:
        memory_sizes = (gpu.memory_used_bytes, gpu.memory_total_bytes)
        amount = " of ".join(
            format_size(size_bytes) for size_bytes in memory_sizes if size_bytes is not None
        )
        add_gauge("GPU", "healthy", gpu.used_pct, ", ".join(filter(None, (amount, gpu.name))))
    load = health.load
    averages = f"{load.avg_1m:.1f} {load.avg_5m:.1f} {load.avg_15m:.1f}"
    add_gauge("Load", load.level, None, f"{averages} on {load.cores} cores")
    pressure = health.pressure
    if not pressure:
        add_gauge("Pressure", "healthy", None, "unknown")
    elif pressure.stalled_pct is None:
        add_gauge(
            "Pressure", pressure.level, None, "none" if pressure.level == "healthy" else "felt"
        )
    else:
        add_gauge(
            "Pressure",
            pressure.level,
            None,
            f"{format_percent(pressure.stalled_pct)} of time stalled",
        )
    growth = health.growth_bytes_per_hour
    add_gauge(
        "Growth",
        "healthy",
        None,
        "not known yet" if growth is None else format_growth_rate(growth, "h"),
    )
    return table


def _render_consumers(process_list: ProcessList, session_ids: Sequence[str]) -> Table:
    table = make_table("*SESSION OR APPLICATION", "ID", ">MEMORY", ">TREND", ">CPU", ">PROCS")
    for consumer in process_list.consumers:
        table.add_row(
            make_truncated_cell(consumer.name, "bold" if consumer.session_id else ""),
            make_cell(
                shorten_session_id(consumer.session_id, session_ids)
                if consumer.session_id
                else UNKNOWN,
                "dim",
            ),
            format_size(consumer.memory_bytes),
            format_growth_rate(consumer.growth_bytes_per_min, "min"),
            format_percent(consumer.cpu_pct),
            str(consumer.processes),
        )
    return table


def _render_gpu_processes(
    processes: Sequence[GpuProcess], host: str | None, session_ids: Sequence[str]
) -> Table:
    table = make_table(">PID", "*ON THE GPU", "SESSION", ">MEMORY", ">USE")
    for process in processes:
        table.add_row(
            format_pid(process.pid, host),
            make_truncated_cell(process.name or UNKNOWN),
            make_cell(
                shorten_session_id(process.session_id, session_ids)
                if process.session_id
                else UNKNOWN,
                "dim",
            ),
            UNKNOWN if process.memory_bytes is None else format_size(process.memory_bytes),
            format_percent(process.used_pct),
        )
    return table


def _render_processes(process_list: ProcessList, session_ids: Sequence[str]) -> Table:
    table = make_table(">PID", "*PROCESS", "*BELONGS TO", ">MEMORY", ">TREND", ">CPU")
    names = {consumer.session_id: consumer.name for consumer in process_list.consumers}
    for process in process_list.processes:
        owner = process.application
        if process.session_id:
            owner = names.get(process.session_id) or shorten_session_id(
                process.session_id, session_ids
            )
        name_cell = make_truncated_cell(process.name)
        if process.protected:
            name_cell.append(" (protected)", "dim")
        table.add_row(
            format_pid(process.pid, process.host),
            name_cell,
            make_truncated_cell(owner),
            format_size(process.memory_bytes),
            format_growth_rate(process.growth_bytes_per_min, "min"),
            format_percent(process.cpu_pct),
        )
    return table
