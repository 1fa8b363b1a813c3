"""Have an earlier commit write a small run folder, and pack it with its data and configs.

    python tests/old_runs/write.py COMMIT ARCHIVE.tar.xz [two_stage]

format_1, format_2 and format_3 come from 012234b, 7c217e6 and 195bf72. format_3_compiled is the two-stage run of
195bf72 on the classic stack, whose scores and labels are wrong.
"""

import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from shapes import TWO_STAGE, write_learner, write_shapes


def without_logs(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return None if member.name.endswith((".log", "vis_data", ".lock", ".msgpack", "report.html")) else member


commit, archive, two_stage = sys.argv[1], Path(sys.argv[2]).absolute(), sys.argv[3:]
with tempfile.TemporaryDirectory() as code, tempfile.TemporaryDirectory() as folder:
    subprocess.run(["tar", "-xC", code], input=subprocess.check_output(["git", "archive", commit]), check=True)
    os.chdir(folder)
    write_shapes("data")
    if two_stage:
        write_learner(".", "data", TWO_STAGE, rpg=dict(sizes=(1.0,), filter=dict(box_thresholds=0.02)))
    else:
        write_learner(".", "data", num_rounds=2, baseline=True, rpg={})
    environment = {**os.environ, "PYTHONPATH": code, "OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-m", "mmssl", "train", "config.py"], env=environment, check=True)
    with tarfile.open(archive, "w:xz") as packed:
        packed.add(".", filter=without_logs)
