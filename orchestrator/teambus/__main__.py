"""`python -m teambus`."""

from teambus.cli.main import main

main()
