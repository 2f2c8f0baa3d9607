"""`python -m sensorline`."""

from sensorline.cli.main import main

raise SystemExit(main())
