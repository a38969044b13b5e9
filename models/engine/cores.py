"""How many cores this process may really use, and the threads that share them."""

import ctypes
import math
import os
from contextlib import suppress
from pathlib import Path

import torch

OMP_PAUSE_SOFT = 1


def usable_cores(cgroups: Path = Path("/sys/fs/cgroup")) -> int:
    """The smaller of the affinity mask and a container's CPU quota, which torch does not see."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, math.ceil(min(allowed or 1, _quota(cgroups))))


def limit_threads() -> None:
    """Keep torch's thread pool, which the CPU kernels share, within the usable cores."""
    cores = usable_cores()
    if "OMP_NUM_THREADS" not in os.environ and torch.get_num_threads() > cores:
        torch.set_num_threads(cores)


def dismiss_team() -> None:
    """End this thread's OpenMP helpers, where torch has any. Its next operation starts new ones."""
    with suppress(AttributeError, OSError):
        ctypes.CDLL(torch._C.__file__).omp_pause_resource_all(OMP_PAUSE_SOFT)


def _quota(cgroups: Path) -> float:
    version_2, version_1 = ["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]
    for names in (version_2, version_1):
        try:
            quota, period = " ".join((cgroups / name).read_text() for name in names).split()
        except OSError:
            continue
        return math.inf if quota in ("max", "-1") else int(quota) / int(period)
    return math.inf
