"""What the processor says about itself."""

import contextlib
import re
from pathlib import Path


def description() -> list[str]:
    """Its model and its instruction sets, where the system tells them as Linux does."""
    with contextlib.suppress(OSError):
        pattern = r"(?m)^(?:model name|flags|Features|CPU part)\s*:.*"
        return sorted(set(re.findall(pattern, Path("/proc/cpuinfo").read_text())))
    return []


def lacks_bfloat16() -> bool:
    """Whether it is known to have none of AVX512-BF16, AMX and Arm's BF16."""
    words = " ".join(description()).split()
    return bool(words) and {"avx512_bf16", "amx_bf16", "bf16"}.isdisjoint(words)
