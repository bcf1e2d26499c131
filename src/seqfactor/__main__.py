"""`python -m seqfactor`."""

from seqfactor.cli import main

main()
