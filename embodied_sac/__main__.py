from embodied_sac.cli import main

raise SystemExit(main())
