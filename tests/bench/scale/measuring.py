"""Take figures, and print them with their spread."""

import os
import time
from pathlib import Path
from statistics import median, quantiles


def timed(call, *arguments):
    began = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - began


def in_turns(rounds, contenders):
    """Each contender's samples. Taking turns makes a noisy machine treat all alike."""
    samples = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, measure in contenders.items():
            samples[name].append(measure())
    return samples


def spread(samples, factor=1):
    """The median and the quartiles."""
    low, _, high = quantiles(samples, n=4, method="inclusive")
    return f"{figure(median(samples) * factor)} ({figure(low * factor)}-{figure(high * factor)})"


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def row(title, *cells):
    print(f"{title:<50}" + "".join(f"{cell:>24}" for cell in cells), flush=True)


def verdict(target, value, *, at_least=None, at_most=None):
    met = value >= at_least if at_most is None else value <= at_most
    print(f"{'met' if met else 'MISSED':<7}{target}: {figure(value)}", flush=True)


class Process:
    def __init__(self, pid):
        self._proc = Path(f"/proc/{pid}")
        self._cpu_clock = ~pid << 3 | 2  # This is what clock_getcpuclockid(3) gives on Linux.

    def cpu_s(self):
        """Of all its threads, and none of its children."""
        return time.clock_gettime(self._cpu_clock)

    def megabytes(self, kind="VmRSS"):
        """Resident now, or with VmHWM at the most."""
        return int((self._proc / "status").read_text().split(f"{kind}:")[1].split()[0]) * 1024 / 1e6

    def descriptors(self):
        return len(os.listdir(self._proc / "fd"))
