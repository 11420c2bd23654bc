"""Running the `livetaps` command from tests."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from livetaps_client.cli import main


def run(words, *more):
    return CliRunner().invoke(main, [*words.split(), *map(str, more)], catch_exceptions=False)


def report(words, *more):
    result = run(words, *more, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout, parse_constant=pytest.fail)


def saved_results(path="o.npz"):
    with np.load(path) as results:
        return results["y"], results["e"]
