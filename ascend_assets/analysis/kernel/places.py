"""The columns by which a simulator table points at an instruction."""

from ascend_assets.model.kernel.simulation import Simulation
from ascend_assets.model.kernel.source import SourceText, source_columns


def place_columns(
    simulation: Simulation, pc: int | None, source_text: SourceText, name: str = "pc"
) -> dict[str, object]:
    """The PC as the dumps spell it, and its source line if the capture has one."""
    if pc is None:
        return {}
    return {name: hex(pc), **source_columns(simulation.locations.get(pc), source_text)}


def whole_number(total: float) -> int | None:
    """A sum of sizes as a table holds it. None if it is unknown, or too absurd to be right."""
    return round(total) if total < 2**62 else None
