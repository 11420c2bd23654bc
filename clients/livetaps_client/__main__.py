"""`python -m livetaps_client` is the `livetaps` command."""

from livetaps_client.cli import main

main(prog_name="livetaps")
