"""``python -m napari_unrolled_cs`` is the ``unrolled-cs`` command."""

from napari_unrolled_cs.cli.main import main

raise SystemExit(main())
