"""Runs inside the station's unit, and fails if its sandbox is too tight or too loose."""

import ctypes
import os
import socket
import subprocess
import sys
from pathlib import Path

import hidraw
from seabreeze.spectrometers import list_devices

from nirmill_drivers.ports.deadline import Deadline
from nirmill_drivers.ports.serial_port import SerialPort

for device in sys.argv[1:]:
    Path(device).open("r+b").close()
instrument, line = os.openpty()
port = SerialPort(os.ttyname(line), 115200)
os.write(instrument, b"scan")
assert port.read(4, Deadline(10)) == b"scan"

socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 15).close()  # NETLINK_KOBJECT_UEVENT
socket.create_server(("127.0.0.1", 502)).close()
hidraw.enumerate(0x0451, 0x4200)
list_devices()
subprocess.run([sys.executable, "-c", "import cryptography"], check=True)
assert ctypes.CDLL(None).ntp_adjtime(ctypes.create_string_buffer(512)) >= 0
assert Path("/proc/sys/kernel/random/boot_id").read_text()

assert "Seccomp:\t2" in Path("/proc/self/status").read_text()
assert os.geteuid() != 0
for folder in ("/etc/nirmill", "/opt/nirmill", "/mnt"):
    assert os.statvfs(folder).f_flag & os.ST_RDONLY, folder
Path("/var/lib/nirmill/probed").touch()
