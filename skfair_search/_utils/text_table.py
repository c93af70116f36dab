"""A table of text, shared by messages, the notebook display and the report."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TextTable:
    """A `title`, `rows` of cells under `header`, and `notes` of one line each."""

    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str]

    def __str__(self) -> str:
        rows = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [self.title]
        for row in rows:
            cells = map(str.ljust, row, widths, strict=True)
            lines.append(f"  {'  '.join(cells)}".rstrip())
        lines += [f"- {note}" for note in self.notes]
        return "\n".join(lines)
