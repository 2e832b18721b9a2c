"""Prints Irrlicht's costs as a Markdown table. The exit status is 1 if a target is missed."""

import argparse
import sys

from benchmarks import daemon_load, history, hosts, large_inputs, ui_latency

PARTS = {
    "idle": daemon_load.measure_idle,
    "busy": daemon_load.measure_busy,
    "build": daemon_load.measure_build,
    "crowd": daemon_load.measure_crowd,
    "saturated": daemon_load.measure_saturated,
    "hosts": hosts.measure_hosts,
    "screen": ui_latency.measure_ui,
    "transcript": large_inputs.measure_transcript,
    "history": history.measure_history,
    "start": large_inputs.measure_start,
    "soak": large_inputs.measure_soak,
}


def main():
    parser = argparse.ArgumentParser("tests/benchmarks/run", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of: {', '.join(PARTS)}")
    names = parser.parse_args().parts or list(PARTS)
    unknown = [name for name in names if name not in PARTS]
    if unknown:
        parser.error(f"unknown part {unknown[0]}; expected one of: {', '.join(PARTS)}")
    print("| Work | Measured | Target |\n|---|---|---|")
    has_missed_target = False
    for name in names:
        for measurement in PARTS[name]():
            target = (
                measurement.target if measurement.is_met else f"**missed:** {measurement.target}"
            )
            print(f"| {measurement.workload} | {measurement.measured} | {target} |", flush=True)
            has_missed_target |= not measurement.is_met
    sys.exit(has_missed_target)


main()
