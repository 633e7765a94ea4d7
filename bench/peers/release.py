"""An earlier streamlin's command line: FOLDER ARGUMENTS..., where the folder holds its package."""

import runpy
import sys

if __name__ == "__main__":
    sys.path.insert(0, sys.argv.pop(1))
    runpy.run_module("streamlin", run_name="__main__")
