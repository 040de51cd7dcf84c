"""The file that the job's interpreter is given: `python start.py ROLE`. Its folder lies in the trial's scratch."""

import os
import sys


def main() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    scratch, package = os.path.split(here)
    # Under -I or -P Python adds no folder of the script's, and would add none of the job's.
    takes_script_folder = os.path.realpath(sys.path[0]) == os.path.realpath(here)
    if takes_script_folder:
        del sys.path[0]
    # The probe needs more of the standard library than the job may, so a `token.py` on PYTHONPATH must not hide it.
    standard = os.path.dirname(os.__file__)
    sys.path[:0] = [standard, os.path.join(standard, "lib-dynload")]
    sys.path.append(scratch)
    # Writing bytecode would make the scratch folder anew, should the trial have ended meanwhile.
    jobs_choice, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    roles = __import__(package + ".roles").roles
    sys.dont_write_bytecode = jobs_choice
    sys.path.remove(scratch)
    roles.play(sys.argv[1:], scratch, takes_script_folder)


if __name__ == "__main__":
    main()
