"""Print pip constraints that pin each dependency to the floor that it declares."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
for requirements in [
    project["dependencies"],
    *project["optional-dependencies"].values(),
]:
    for requirement in requirements:
        if floor := re.match(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", requirement):
            print(f"{floor[1]}=={floor[2]}")
