"""Run the code of the guides, each in its own temporary directory."""

import re
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import dedent

# The guide to deployment needs other libraries, and runs with the integration tests.
GUIDES = (
    "getting_started",
    "baseline",
    "fraud",
    "health",
    "certify",
    "monitoring",
    "regression",
)

for guide in GUIDES:
    page = Path(__file__).with_name(f"{guide}.rst").read_text(encoding="utf-8")
    blocks = re.findall(r"code-block:: python\n((?:\n|    .*\n)+)", page)
    with TemporaryDirectory() as directory, chdir(directory):
        exec("".join(map(dedent, blocks)), {})
        for file_name in ("report.html", "model.joblib"):
            assert Path(file_name).exists() == (file_name in page)
