import sys

from corewarden.cli import main

sys.exit(main())
