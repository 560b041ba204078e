"""`python -m rarekin` is the `rarekin` command."""

from rarekin.cli import main

if __name__ == "__main__":
    main()
