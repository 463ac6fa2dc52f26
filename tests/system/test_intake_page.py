"""Runs the commands of docs/intake.md as they stand there, but for a quicker training."""

import re
import shlex
import subprocess

from tests.support.cli import NIRMILL, rows
from tests.support.daemon import Daemon
from tests.support.deployment import CHECKOUT
from tests.support.tools import free_port, is_listening, need_tool, wait_until

PAGE = CHECKOUT / "docs" / "intake.md"
# The search over all methods has tests of its own, and would take most of this one's time.
QUICK = ["--method", "pls", "--preprocess", "snv,d1:15", "--folds", "3"]


def test_the_page_leads_from_a_table_to_a_graded_truck_and_a_register(tmp_path):
    port, programs = free_port(), {"nirmill": NIRMILL, "mbpoll": [need_tool("mbpoll")]}
    page, said = PAGE.read_text().split("in a terminal\n")[1].replace("5020", str(port)), {}
    with Daemon() as station:
        for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
            if language == "toml":
                (tmp_path / "station.toml").write_text(block)
                continue
            for program, *arguments in map(shlex.split, block.splitlines()):
                command = [*programs[program], *arguments]
                if arguments[0] == "train":
                    command += QUICK
                if arguments[0] == "run":
                    station.process = subprocess.Popen(command, cwd=tmp_path)
                    wait_until(lambda: is_listening(port), "the station")
                    continue
                done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
                assert done.returncode == 0, done.stderr
                said.setdefault(arguments[0], []).append(done)

    advice = [done.stderr for done in said["scan"]]
    assert ("probe 2 of 3" in advice[0], "probe 3 of 3" in advice[1]) == (True, True)
    [lot] = rows(said["export"][0])
    assert (lot["sample"], lot["decision"]) == ("T7", "pass")
    assert f"grade {lot['grade']}, bin {lot['bin']}" in advice[2]
    decided, values, withdrawn = (
        [float(cell) for cell in re.findall(r"\]:\s+(\S+)", done.stdout)] for done in said["-1"]
    )
    assert (decided, withdrawn) == ([1, float(lot["bin"])], [0, 0])
    assert values[1] < values[0] < values[2]
    assert abs(values[0] - float(lot["protein_12_nir"])) < 1e-3
