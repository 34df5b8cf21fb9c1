import subprocess
import sys


def test_public_names_import_in_a_new_process():
    code = "import mnarpp as mp; mp.plots.profiles; [getattr(mp, name) for name in dir(mp)]"
    subprocess.run([sys.executable, "-c", code], check=True)
