"""The report section on the critical path."""

from dataclasses import dataclass

from ascend_assets.core.resources import Language, text
from ascend_assets.profiling.replay.tables import CRITICAL_PATH
from ascend_assets.profiling.report.run_tables import RunTables
from ascend_assets.render import formats
from ascend_assets.render.data_table import Cell, DataTable, Fields, Row, data_table

_ROWS = 100
_TEXT_LENGTH = 200
_COLOURS = {
    "compute": "c1",
    "transfer": "c2",
    "host": "c3",
    "device_gap": "c10",
    "absent_rank": "c5",
    "late_start": "c8",
    "unknown": "c9",
}


@dataclass(frozen=True)
class PathView:
    parts: list[tuple[str, str, float]]
    """The colour, the label and the share of each part."""
    note: str
    table: DataTable

    @property
    def legend(self) -> list[tuple[str, str]]:
        return [(colour, label) for colour, label, _ in self.parts]


def path_view(run: RunTables, lang: Language) -> PathView | None:
    replay = run.replay
    if replay["replayed_us"] is None or (path := run[CRITICAL_PATH]).empty:
        return None

    def name(part: str) -> str:
        return text(f"report.replay.part.{part}", lang)

    def subject(row: Row) -> Cell:
        cause = row["cause"] and text(f"report.cause.{row['cause']}.name", lang)
        return Cell(formats.shortened(row["op_type"] or cause or formats.UNKNOWN, _TEXT_LENGTH))

    shares = path.groupby("part")["share"].sum().to_dict()
    parts = [
        (colour, f"{name(part)} {formats.percent(shares[part])}", shares[part])
        for part, colour in _COLOURS.items()
        if part in shares
    ]
    times = {each: formats.duration(replay[f"{each}_us"]) for each in ("measured", "replayed")}
    keys = ["report.replay.check", *["replay.no_launches"] * (not replay["ranks_with_launches"])]
    sentences = (text(key, lang, **times, **replay) for key in (*keys, "report.replay.try"))
    field = Fields(CRITICAL_PATH, lang)
    fields = [
        field("part", name),
        field("op_type", cell=subject),
        field("rank"),
        field("per_step_us", formats.duration),
        field("share", formats.percent, bar=True),
    ]
    table = data_table(path, fields, limit=_ROWS, file="critical_path.csv")
    return PathView(parts, text("report.between_sentences", lang).join(sentences), table)
