"""The cube's peak: cores x clock x the FLOPs that one core does per cycle in a dtype."""

import math
import re
from dataclasses import dataclass, field
from statistics import median_high
from typing import Any, Literal

from ascend_assets.data import Language, resource, text
from ascend_assets.model.digest import Digest
from ascend_assets.model.errors import UsageError
from ascend_assets.model.options import Options

PeakSource = Literal["counters", "device_info", "chip_setting"]

_SAME_PEAK = 0.02


@dataclass(frozen=True)
class Peak:
    cube_mhz: float
    """Cube cores times their clock."""
    source: PeakSource
    chip: str | None = None
    """The family, where it is known."""
    by_rank: dict[int, float] = field(default_factory=dict)
    """Each rank's own `cube_mhz`, only where they disagree. The run's is then their median."""

    @property
    def tflops(self) -> float:
        """In fp16 and bf16."""
        return self._tflops(resource("chips")["flops_per_cycle"]["FLOAT16"])

    def tflops_in(self, dtype: str, hf32: bool = False) -> float | None:
        """None where the cube's rate in that dtype is not known."""
        chips = resource("chips")
        if dtype != "FLOAT":
            rate = chips["flops_per_cycle"].get(dtype)
            return self._tflops(rate) if rate else None
        fp32 = chips["fp32"]
        if self.chip and not any(family in self.chip for family in fp32["families"]):
            return None
        return self._tflops(fp32["hf32" if hf32 else "exact"])

    def describe_source(self, lang: Language = "en") -> str:
        return text(f"shapes.peak_source.{self.source}", lang)

    def _tflops(self, flops_per_cycle: int) -> float:
        return self.cube_mhz * flops_per_cycle / 1e6


def run_peak(digest: Digest, options: Options) -> Peak | None:
    """From the counters, else the device's own description, else the chip that the user named."""
    named = chip_peak(options.chip) if options.chip else None
    read = {rank: digest.of_rank(rank) for rank in digest.ranks.index.tolist()}
    infos = {rank: capture.info for rank, (capture, _) in read.items()}
    chip = next((info.chip for info in infos.values() if info.chip), named.chip if named else None)
    counted = _positive({rank: part.cube_mhz or 0 for rank, (_, part) in read.items()})
    stated = _positive(
        {rank: (info.cube_cores or 0) * (info.clock_mhz or 0) for rank, info in infos.items()}
    )
    if best := counted or stated:
        by_rank = stated | counted
        mixed = max(by_rank.values()) > min(by_rank.values()) * (1 + _SAME_PEAK)
        source: PeakSource = "counters" if counted else "device_info"
        return Peak(median_high(best.values()), source, chip, by_rank if mixed else {})
    return named


def chip_peak(name: str) -> Peak:
    models = resource("chips")["models"]
    for model, chip in models.items():
        if _plain(model) == _plain(name):
            return Peak(chip["cube_cores"] * chip["mhz"], "chip_setting", chip["family"])
    raise UsageError("shapes.unknown_chip", name=name, known=", ".join(models))


def check_chip(name: str | None) -> None:
    """Refuse an unknown chip before any long work starts."""
    if name:
        chip_peak(name)


def _positive(values: dict[Any, float]) -> dict[int, float]:
    return {rank: value for rank, value in values.items() if 0 < value < math.inf}


def _plain(name: str) -> str:
    return re.sub(r"^ascend|[\s_-]", "", name.strip().lower())
