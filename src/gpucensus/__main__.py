from gpucensus.cli import main

raise SystemExit(main())
