"""`python -m alenv`."""

from alenv.cli import main

if __name__ == "__main__":
    main()
