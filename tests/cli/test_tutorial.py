import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd

TUTORIAL = Path(__file__).parents[2] / "docs" / "tutorial.md"


def test_the_tutorial_runs_as_written_and_finds_the_simulated_truth(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "STARNET_STORAGE"}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
    printed = ""
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", TUTORIAL.read_text(), re.DOTALL):
        command = [sys.executable, "-c", code] if language == "python" else ["sh", "-ec", code]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        printed += done.stdout

    intervals = re.findall(r"95% interval ([\d.]+) to ([\d.]+)", printed)
    assert len(intervals) == 3
    assert all(float(low) < 5 < float(high) for low, high in intervals)
    for page in ("coaching.html", "notebook.html"):
        assert "follows <b>years</b> most closely" in (tmp_path / page).read_text()
    effects = pd.read_csv(tmp_path / "effects.csv", index_col="name")["effect"]
    assert effects["Ada"] > 7 > 3 > effects["Bo"]
