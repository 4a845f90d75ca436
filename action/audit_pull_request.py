"""What action.yml runs, in isolated mode, in the pull request's checkout."""

import sys

from receipt.pull_request.auditing import main

sys.exit(main())
