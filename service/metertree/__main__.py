import sys

from metertree.cli.main import main

sys.exit(main())
