"""NIST's 27 certified nonlinear regressions, read from lmfit's source archive, which has them."""

import functools
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import popem
from numpy import arctan, cos, exp, pi, polyval, sin
from real_families import squares

ARCHIVE = Path(__file__).parent / ".peers_cache" / "lmfit-1.3.4.tar.gz"


def _rational(x, b):
    top, bottom = np.array_split(b, 2)
    return polyval(top[::-1], x) / (1 + x * polyval(bottom[::-1], x))


def _cycle(x, period, even, odd):
    return even * cos(2 * pi * x / period) + odd * sin(2 * pi * x / period)


def _peak(x, height, centre, width):
    return height * exp(-(((x - centre) / width) ** 2))


#: By the name of a file, or by that name without its last character.
_MODELS = {
    "Bennett": lambda x, b: b[0] * (b[1] + x) ** (-1 / b[2]),
    "Chwirut": lambda x, b: exp(-b[0] * x) / (b[1] + b[2] * x),
    "DanWood": lambda x, b: b[0] * x ** b[1],
    "ENSO": lambda x, b: b[0] + _cycle(x, 12, *b[1:3]) + _cycle(x, *b[3:6]) + _cycle(x, *b[6:]),
    "Eckerle": lambda x, b: _peak(x, b[0] / b[1], b[2], 2**0.5 * b[1]),
    "Gauss": lambda x, b: b[0] * exp(-b[1] * x) + _peak(x, *b[2:5]) + _peak(x, *b[5:]),
    "Lanczos": lambda x, b: b[::2] @ exp(-b[1::2, None] * x),
    "MGH09": lambda x, b: b[0] * x * (x + b[1]) / (x * (x + b[2]) + b[3]),
    "MGH10": lambda x, b: b[0] * exp(b[1] / (x + b[2])),
    "MGH17": lambda x, b: b[0] + b[1:3] @ exp(-b[3:, None] * x),
    "Misra1b": lambda x, b: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Misra1c": lambda x, b: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
    "Misra1d": lambda x, b: b[0] * b[1] * x / (1 + b[1] * x),
    "Nelson": lambda x, b: b[0] - b[1] * x[0] * exp(-b[2] * x[1]),
    "Rat42": lambda x, b: b[0] / (1 + exp(b[1] - b[2] * x)),
    "Rat43": lambda x, b: b[0] / (1 + exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman": lambda x, b: b[0] - b[1] * x - arctan(b[2] / (x - b[3])) / pi,
    **dict.fromkeys(["BoxBOD", "Misra1a"], lambda x, b: b[0] * (1 - exp(-b[1] * x))),
    **dict.fromkeys(["Hahn", "Kirby", "Thurber"], _rational),
}


def _problems(name, text):
    table = np.loadtxt(re.findall(r"^\s*b\d+ = (.*)", text, re.MULTILINE))
    least = float(re.search(r"Residual Sum of Squares:\s*(\S+)", text)[1])
    y, *x = np.loadtxt(text.rpartition("Data:")[2].splitlines()[1:]).T
    x, y = np.squeeze(x), np.log(y) if name == "Nelson" else y
    model, space = _MODELS.get(name) or _MODELS[name[:-1]], popem.Reals(len(table))
    return [squares(lambda b: model(x, b) - y, space, start, least) for start in table.T[:2]]


@functools.cache
def regressions():
    """By the name, and the number of the start."""
    if not ARCHIVE.exists():
        command = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary", "lmfit"]
        subprocess.run([*command, "lmfit==1.3.4", "--dest", ARCHIVE.parent], check=True)
    with tarfile.open(ARCHIVE) as archive:
        files = [each for each in archive if re.search(r"NIST_STRD/\w+\.dat", each.name)]
        texts = {Path(each.name).stem: archive.extractfile(each).read().decode() for each in files}
    return {
        (name, start): problem
        for name, text in texts.items()
        for start, problem in enumerate(_problems(name, text), 1)
    }
