import os
import subprocess

import polars  # noqa: F401 - The import adds the hook that warns.

subprocess.run(["true"], preexec_fn=os.setsid)
