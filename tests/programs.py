"""Programs and libraries of the system, which slow tests need."""

import os

import pytest


def needs(present, what):
    """CI installs them all, so there a lack is a failure."""
    if not present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"this needs {what}")
