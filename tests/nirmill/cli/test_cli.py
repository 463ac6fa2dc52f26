import csv
import io
import math
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nirmill.cli.commands import COMMANDS, Command, Group
from nirmill_agent.csv_table import write_csv
from nirmill_agent.files import replacing
from nirmill_drivers.cells import unguard
from tests.support.cli import NIRMILL, refused
from tests.support.models import mixtures, write_table


def paths_of(table):
    for name, row in table.items():
        yield name
        if isinstance(row, Group):
            yield from (f"{name} {below}" for below in paths_of(row.commands))


@pytest.mark.parametrize("path", list(paths_of(COMMANDS)))
def test_every_command_has_help(command, path):
    *group, name = path.split()
    assert f"Usage: nirmill {path}" in command(*group, name, "--help").stdout
    assert f"  {name} " in command(*group, "-h").stdout


def test_commands_may_stand_in_a_group(command, monkeypatch):
    write = Command("simulate:simulate", "Write one")
    monkeypatch.setitem(COMMANDS, "table", Group("Make tables", {"write": write}))
    assert "write  Write one" in command("table", "-h").stdout
    assert command("table", "write", "durum", "--samples", 2).stdout.startswith("sample,")


def test_the_list_of_commands_loads_nothing_heavy():
    code = [sys.executable, "-X", "importtime", "-m", "nirmill", "--help"]
    imported = subprocess.run(code, capture_output=True, text=True, check=True).stderr
    assert "typer.core" in imported
    assert "numpy" not in imported


def test_a_command_names_the_extra_that_it_lacks(tmp_path):
    without = "import sys; sys.modules['sqlalchemy'] = None; import nirmill.__main__"
    code = [sys.executable, "-c", without, "backup", tmp_path, "-o", tmp_path / "copies"]
    said = subprocess.run(code, capture_output=True, text=True).stderr
    assert said.startswith("nirmill: this needs the 'hub' extra")


def test_an_unknown_command_is_named():
    assert "No such command 'trian'. Did you mean 'train'" in refused("trian")


def test_a_reader_that_stops_early_causes_no_traceback(tmp_path):
    table = write_table(tmp_path / "big.csv", mixtures(500))
    with subprocess.Popen([*NIRMILL, "convert", table], stdout=-1, stderr=-1) as process:
        process.stdout.readline()
        process.stdout.close()
        assert [line[:5] for line in process.stderr] == [b"Read "]


@given(
    st.text(st.characters(exclude_characters="\0")), st.lists(st.floats(), min_size=2, max_size=2)
)
def test_csv_keeps_text_and_every_digit(text, numbers):
    stream = io.StringIO(newline="")
    write_csv(stream, ["sample", "lab", "950", "955.5"], [[text, numbers[0], *numbers]])
    stream.seek(0)
    sample, *cells = list(csv.reader(stream))[1]
    assert unguard(sample) == text
    assert not sample.startswith(("=", "@"))
    expected = [number if math.isfinite(number) else None for number in (numbers[0], *numbers)]
    assert [float(cell) if cell else None for cell in cells] == expected


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    def interrupted():
        with replacing(tmp_path / "m.onnx") as file:
            file.write_text("half")
            raise KeyboardInterrupt

    (tmp_path / "m.onnx").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
