"""Each recipe runs as it is written, and prints what its comments say."""

import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[1] / "docs" / "recipes.md").read_text("utf-8")
OPENING, *RECIPES = re.findall(
    r"^#+ ([^\n]+)\n(?:(?!\n#+ ).)*?```python\n(.*?)```", PAGE, re.MULTILINE | re.DOTALL
)


@pytest.mark.slow  # between them they compile most kernels
@pytest.mark.parametrize("program", [pytest.param(program, id=job) for job, program in RECIPES])
def test_a_recipe_does_what_it_says(program, capsys):
    exec(OPENING[1] + program, {})
    claims = re.findall(r"^print\(.*  # (.*)", program, re.MULTILINE)
    assert claims
    for printed, claim in zip(capsys.readouterr().out.splitlines(), claims, strict=True):
        if claim.startswith("about "):
            assert float(printed) == pytest.approx(float(claim.removeprefix("about ")), abs=2)
        else:
            assert printed == claim
