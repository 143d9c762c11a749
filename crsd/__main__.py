"""Lets `python -m crsd` stand for `crsd`."""

from crsd.cli.main import main

main()
