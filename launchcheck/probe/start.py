"""The probe's entry point: `python start.py MODE`, run from a copy of this package in the trial's scratch folder."""

import os
import sys


def main() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    scratch, package = os.path.split(here)
    # Python puts a script's folder first on sys.path, except under -I or -P. The job's folder takes the place of ours.
    adds_script_folder = os.path.realpath(sys.path[0]) == os.path.realpath(here)
    if adds_script_folder:
        del sys.path[0]
    # The standard library goes first: a `token.py` on PYTHONPATH may be harmless to the job and yet break the probe.
    standard = os.path.dirname(os.__file__)
    sys.path[:0] = [standard, os.path.join(standard, "lib-dynload")]
    sys.path.append(scratch)
    # If the trial has just ended, writing bytecode would create the removed scratch folder again.
    jobs_choice, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    if sys.argv[1] == "ask":
        __import__(package + ".ask").ask.main(scratch)
    ranks = __import__(package + ".ranks").ranks
    # Under PYTHONPYCACHEPREFIX, the probe's bytecode would outlast the scratch folder.
    sys.dont_write_bytecode = jobs_choice or bool(getattr(sys, "pycache_prefix", None))
    sys.path.remove(scratch)
    ranks.main(sys.argv[1:], scratch, adds_script_folder)


if __name__ == "__main__":
    main()
