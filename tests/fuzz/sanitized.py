"""run.py, with the extension that the first argument names in place of the installed one."""

import sys
from importlib.util import module_from_spec, spec_from_file_location

if __name__ == "__main__":
    spec = spec_from_file_location("fheformer._native", sys.argv.pop(1))
    sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    from run import main

    sys.exit(main())
