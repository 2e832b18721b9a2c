"""Runs simulated months through the guardian, with learning and with fixed thresholds.

    PYTHONPATH=tests python tests/benchmarks/learning.py [--seeds 6]

The exit status is 1 if learning does not halve the needless warnings, misses a leak or the planted
pattern, or finds a pattern in noise.
"""

import argparse
import sys

from support.months import PATTERN_APPS, Month


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def count_detected_leaks(month):
    leaks = [*month.leaks, month.slow_leak]
    return sum(leak.notified_at_bytes is not None for leak in leaks), len(leaks)


def main(seeds):
    print_row(
        "Seed",
        "Usual memory, build load, browser",
        "Needless warnings, fixed → learned",
        "Leaks named, fixed → learned",
        "Planted pattern",
        "Patterns in noise",
    )
    print("|---" * 6 + "|")
    fixed_false_alarms = learned_false_alarms = failure_count = 0
    for seed in range(seeds):
        fixed, learned = Month(seed, learning=False), Month(seed)
        noise_pattern_count = len(Month(seed, pattern=False).learned.patterns)
        patterns = [set(pattern.names) for pattern in learned.learned.patterns]
        (fixed_detected, _), (learned_detected, leak_count) = (
            count_detected_leaks(fixed),
            count_detected_leaks(learned),
        )
        fixed_false_alarms, learned_false_alarms = (
            fixed_false_alarms + len(fixed.false_positives),
            learned_false_alarms + len(learned.false_positives),
        )
        failure_count += (
            leak_count - learned_detected + noise_pattern_count + (patterns != [PATTERN_APPS])
        )
        print_row(
            seed,
            f"{fixed.typical_pct:.0f}%, {fixed.build_load:.0f}, {fixed.sizes_mb['Arc']:.0f} MB",
            f"{len(fixed.false_positives)} → {len(learned.false_positives)}",
            f"{fixed_detected} → {learned_detected} of {leak_count}",
            "found" if patterns == [PATTERN_APPS] else patterns or "missed",
            noise_pattern_count,
        )
    print(
        f"\nNeedless warnings: {fixed_false_alarms} → {learned_false_alarms}, "
        f"{1 - learned_false_alarms / fixed_false_alarms:.0%} fewer"
    )
    return failure_count or learned_false_alarms > fixed_false_alarms / 2


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=6)
    sys.exit(bool(main(parser.parse_args().seeds)))
