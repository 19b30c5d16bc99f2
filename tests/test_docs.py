"""The manual's examples run, with the assertions in them, and its reference is current."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [
    path
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in path.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_the_examples_of_a_page_run_in_order(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.S)))
    done = subprocess.run(
        [sys.executable, "-W", "error::UserWarning:__main__", script],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


def test_the_reference_matches_the_docstrings():
    reference = runpy.run_path(str(ROOT / "docs" / "reference.py"))["reference"]()
    assert reference + "\n" == (ROOT / "docs" / "api.md").read_text(), "run `make docs`"


def test_importing_popem_loads_nothing_heavy():
    program = "import popem, sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"scipy", "tqdm", "loky", "matplotlib", "sklearn", "numpy.random"} & set(loaded)
