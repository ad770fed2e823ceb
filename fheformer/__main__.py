import sys

from fheformer.cli.main import main

sys.exit(main())
