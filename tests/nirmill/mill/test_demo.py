import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
import pytest

from tests.support.cli import NIRMILL
from tests.support.tools import wait_until

STATIONS = ("wheat-intake", "rice-flour", "black-rice", "durum-intake", "paddy-intake")
#: Too long for the path of a socket.
TEMPORARY = "temporary-" * 10


@pytest.fixture
def demo(tmp_path):
    """Starts it with its own temporary folder, and a "browser" that notes what it was to open."""
    (tmp_path / TEMPORARY).mkdir()
    browser = f"{sys.executable} -c \"import sys; open('opened', 'w').write(sys.argv[1])\" %s"
    with (tmp_path / "out").open("w") as out, (tmp_path / "err").open("w") as err:
        process = psutil.Popen(
            [*NIRMILL, "demo"],
            cwd=tmp_path,
            env=os.environ | {"TMPDIR": str(tmp_path / TEMPORARY), "BROWSER": browser},
            stdout=out,
            stderr=err,
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )
    yield process
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)


def assert_ends_cleanly(demo, folder, end):
    crew = demo.children(recursive=True)
    end()
    assert demo.wait(60) == 0, (folder / "err").read_text()
    assert psutil.wait_procs(crew, 10)[1] == []
    assert list((folder / TEMPORARY).iterdir()) == []
    assert "Traceback" not in (folder / "err").read_text()


def test_results_reach_the_terminal_and_the_dashboard_until_ctrl_c(demo, tmp_path):
    def all_have_reported():
        assert demo.poll() is None, (tmp_path / "err").read_text()
        return all(f"simulated  {name}" in (tmp_path / "out").read_text() for name in STATIONS)

    wait_until(all_have_reported, timeout_s=200)
    url = wait_until(lambda: (tmp_path / "opened").exists() and (tmp_path / "opened").read_text())
    assert re.fullmatch(r"http://127.0.0.1:\d+/", url)
    for name, text in zip(
        STATIONS,
        ("Protein 12", "Pasting sketch", "brand-A", "Durum", "Head rice (entered)"),
        strict=True,
    ):
        page = f"{url}stations/demo-mill/{name}"
        wait_until(lambda page=page, text=text: text in httpx.get(page, trust_env=False).text, text)
    assert httpx.get(url, trust_env=False).text.count("Simulated") == len(STATIONS)
    waiting = f"{url}waiting?product=paddy"
    wait_until(lambda: "has not been entered" in httpx.get(waiting, trust_env=False).text)
    listed = httpx.get(f"{url}calibrations", trust_env=False).text
    assert listed.count("Check due</span>") == 1
    lab = Path(re.search(r"lab values in (\S+),", (tmp_path / "err").read_text())[1])
    wait_until(lambda: lab.exists() and "SIM5-" in lab.read_text(), "the simulated lab values")
    pid = re.search(r"durum-intake (\d+)", (tmp_path / "err").read_text())[1]
    os.kill(int(pid), signal.SIGTERM)
    wait_until(lambda: "offline" in httpx.get(url, trust_env=False).text.lower(), "the outage")
    wait_until(lambda: "durum-intake has stopped" in (tmp_path / "err").read_text())
    assert_ends_cleanly(demo, tmp_path, lambda: os.killpg(demo.pid, signal.SIGINT))


def test_sigterm_during_training_leaves_nothing(demo, tmp_path):
    wait_until(
        lambda: len(list((tmp_path / TEMPORARY).glob("*/*.csv"))) == len(STATIONS),
        "the simulated tables",
    )
    assert_ends_cleanly(demo, tmp_path, demo.terminate)
