from crsd.certs.command import main

raise SystemExit(main())
