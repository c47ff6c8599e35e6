"""``python -m wgf``."""

from wgf.cli import main

raise SystemExit(main())
