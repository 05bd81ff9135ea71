"""The least that any reader of instruction dumps must do: split each line into its fields."""

import re
import sys
from pathlib import Path

LINE = re.compile(r"\[(\d+)\] ?\(PC: (0x\w+)\) (\w+) *: \(Binary: (0x\w+)\) *(\w*) *(.*)")

matched = 0
for path in Path(sys.argv[1]).rglob("*instr*log.dump"):
    with path.open() as lines:
        for line in lines:
            if found := LINE.search(line):
                fields = found.groups()
                matched += 1
print(matched)
