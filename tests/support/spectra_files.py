"""Writes small files in the formats that nirmill reads."""

import struct
import zipfile
from xml.sax.saxutils import escape

import numpy as np

_MAIN = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
_RELATIONS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def _relationships(*targets):
    links = "".join(
        f'<Relationship Id="r{at}" Type="{_RELATIONS}/{kind}" Target="{target}"/>'
        for at, (kind, target) in enumerate(targets)
    )
    space = "http://schemas.openxmlformats.org/package/2006/relationships"
    return f'<Relationships xmlns="{space}">{links}</Relationships>'


def _cell(column, row, value):
    letters = ""
    while column:
        column, letter = divmod(column - 1, 26)
        letters = chr(65 + letter) + letters
    if isinstance(value, str):
        return f'<c r="{letters}{row}" t="inlineStr"><is><t>{escape(value)}</t></is></c>'
    return "" if value is None else f'<c r="{letters}{row}"><v>{value}</v></c>'


def write_xlsx(path, **sheets):
    """Each sheet is a list of rows, or the XML of its rows."""
    tabs = "".join(
        f'<sheet name="{name}" sheetId="{at + 1}" r:id="r{at}"/>' for at, name in enumerate(sheets)
    )
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("_rels/.rels", _relationships(("officeDocument", "xl/workbook.xml")))
        book.writestr(
            "xl/workbook.xml",
            f'<workbook xmlns="{_MAIN}" xmlns:r="{_RELATIONS}"><sheets>{tabs}</sheets></workbook>',
        )
        links = [("worksheet", f"worksheets/{name}.xml") for name in sheets]
        book.writestr("xl/_rels/workbook.xml.rels", _relationships(*links))
        for name, rows in sheets.items():
            if not isinstance(rows, str):
                cells = (
                    [_cell(c, r, v) for c, v in enumerate(row, 1)] for r, row in enumerate(rows, 1)
                )
                rows = "".join(
                    f'<row r="{r}">{"".join(row)}</row>' for r, row in enumerate(cells, 1)
                )
            sheet = f'<worksheet xmlns="{_MAIN}"><sheetData>{rows}</sheetData></worksheet>'
            book.writestr(f"xl/worksheets/{name}.xml", sheet)
    return path


def spa(values, first=10000, last=4000, x_unit=1, y_kind=17):
    header = struct.pack("<4xIB3xB3xff", len(values), x_unit, y_kind, first, last)
    directory = struct.pack("<BxII6xBxII6x16x", 2, 400, len(header), 3, 424, 4 * len(values))
    start = b"Spectral Data File".ljust(30, b"\0") + b"bag 7"
    return (start.ljust(304, b"\0") + directory).ljust(400, b"\0") + header + _floats(values)


def spc(scans, x_type=3, y_type=2, exponent=None):
    """Floats, or with an ``exponent`` scaled integers; 1100 to 2500 along the axis."""
    flags = 4 * (len(scans) > 1)
    stated = -128 if exponent is None else exponent
    fields = (flags, 0x4B, 0, stated, len(scans[0]), 1100, 2500, len(scans), x_type, y_type)
    data = struct.pack("<BBBbIddIBB", *fields).ljust(512, b"\0")
    for scan in scans:
        data += struct.pack("<xb30x", stated if flags else 0)
        scaled = np.array(scan) * 2.0 ** (32 - (exponent or 0))
        data += _floats(scan) if exponent is None else scaled.astype("<i4").tobytes()
    return data


def opus(**spectra):
    """Blocks by name (a, r, ra, sm, rf), from 10000 to 4000 cm-1."""
    kinds = {"a": 0x100F, "r": 0x300F, "ra": 0x280F, "sm": 0x407, "rf": 0x40B}
    blocks = [(0xA0, _parameters(SNM="bag 7")), (0x20, _parameters(INS="MPA", SRN="2001"))]
    for name, values in spectra.items():
        status = _parameters(DPF=1, NPT=len(values), FXV=1e4, LXV=4e3, CSF=1.0, DXU="WN")
        blocks += [(kinds[name], _floats(values)), (kinds[name] | 0x10, status)]
    directory, body = b"", b""
    for kind, block in blocks:
        directory += struct.pack("<III", kind, len(block) // 4, 264 + len(body))
        body += block
    head = struct.pack("<4sdIII", b"\n\n\xfe\xfe", 920622, 24, 20, len(blocks))
    return (head + directory).ljust(264, b"\0") + body


def _parameters(**values):
    data = b""
    for name, value in values.items():
        kind = [int, float, str].index(type(value))
        packed = struct.pack(["<i", "<d", "8s"][kind], value.encode() if kind == 2 else value)
        data += struct.pack("<4sHH", name.encode(), kind, len(packed) // 2) + packed
    return data + b"END\0\0\0\0\0"


def jcamp(table, points, title="bag 7", y_units="ABSORBANCE", form="XYDATA=(X++(Y..Y))"):
    return (
        f"##TITLE={title}\n##JCAMP-DX=4.24\n##XUNITS=NANOMETERS $$ a comment\n##YUNITS={y_units}\n"
        f"##FIRSTX=1100\n##LASTX=1200\n##YFACTOR=0.01\n##NPOINTS={points}\n"
        f"##{form}\n{table}\n##END=\n"
    ).encode()


def _floats(values):
    return np.array(values, "<f4").tobytes()


def grain(wavelengths_nm, scans=1, seed=0):
    """Invented absorbance with the bands of a cereal, between 0.1 and 0.9."""
    bands = [(990, 30, 0.04), (1200, 40, 0.1), (1470, 60, 0.3), (1570, 70, 0.15), (1760, 60, 0.15)]
    bands += [(1935, 40, 0.35), (2100, 65, 0.3), (2310, 45, 0.25)]
    nm, rng = np.asarray(wavelengths_nm, float), np.random.default_rng(seed)
    shapes = np.array(
        [height * np.exp(-(((nm - at) / wide) ** 2) / 2) for at, wide, height in bands]
    )
    return (0.1 + nm / 1e4 + rng.uniform(0.8, 1.2, (scans, len(bands))) @ shapes).round(6)


def winisi(scans, segments=((1100, 2, 8),), lab=None, deleted=()):
    """``scans`` maps ids to values, ``lab`` names to values; a segment is (start, step, points)."""
    lab, points = lab or {}, sum(segment[2] for segment in segments)
    counts = (len(scans) - len(deleted), len(deleted), points, len(lab))
    data = struct.pack("<5H", 1 + bool(lab), *counts).ljust(128, b"\0")
    starts, steps, sizes = ([*part, *[0] * 20] for part in zip(*segments, strict=True))
    instrument = (9, b"6500", b"5417", len(segments), *sizes[:20], 1, *starts[:7], *steps[:7])
    data += struct.pack("<H21s9sH20HH14f", *instrument).ljust(256, b"\0")
    data += b"".join(name.encode().ljust(16, b"\0") for name in lab).ljust(512, b"\0")
    for at, (sample, values) in enumerate(scans.items()):
        day = (2026 - 1980) << 9 | 8 << 5 | 3
        data += struct.pack("<13sH?H", sample.encode(), at, sample in deleted, day).ljust(
            256, b"\0"
        )
        data += _floats(values).ljust(-(-points // 32) * 128, b"\0")
        data += _floats([column[at] for column in lab.values()]).ljust(128, b"\0")
    return data + b"".join(struct.pack("<13s3x", sample.encode()) for sample in scans)


def isiscan(scans):
    """Eight points in two segments, then protein; ``scans`` maps ids to those nine numbers."""
    text = (
        "#ID=Generated by ISIscan!\n#SAMPLE_NUMBERS_PRESENT=Y\n#NX_VARIABLES=8\n#NY_VARIABLES=1\n"
    )
    for first in (1092, 1100):
        text += f"#FIRST_WAVELENGTH={first}.0\n#LAST_WAVELENGTH={first + 6}.0\n"
        text += "#WAVELENGTH_INCREMENT=2.000000\n"
    text += "#YNAMEn1=CP\n"
    for sample, numbers in scans.items():
        cells = [f"{number:.7f}" for number in numbers]
        text += f"{sample}  {' '.join(cells[:5])} \n{' '.join(cells[5:8])} \n{cells[8]}\n"
    return text.encode()


def proximate(*rows):
    """Each row is (id, protein, first pixels, last pixels, coefficients, values)."""
    channels = [f"#{at + 1}" for at in range(len(rows[0][-1]))]
    lines = [["ROW", "Check", "SNR", "ID", "Protein", "#X1", "#X2", "#X3", *channels]]
    lines += [[at, True, "1100023", *row[:-1], *row[-1]] for at, row in enumerate(rows, 1)]
    return "".join("\t".join(map(str, line)) + "\r\n" for line in lines).encode()
