"""Tells the C allocator that a program handles huge frames."""

from __future__ import annotations

from functools import cache

HUGE_FRAME_BYTES = 2 << 20


@cache
def expect_huge_frames() -> None:
    """Have glibc's malloc keep the memory of one huge frame for the next.

    It gives free memory back to the kernel beyond twice the largest block that it has freed: see
    M_MMAP_THRESHOLD in mallopt(3). A frame and its copies pass that, and faulting their pages in
    again takes longer than parsing them. This block is never touched, so it takes no memory.
    """
    bytes(16 << 20)
