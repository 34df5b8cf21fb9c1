"""``python -m mnarpp`` is the ``mnarpp`` command."""

from mnarpp.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
