"""Check that this node's NVIDIA driver behaves as slurm-mig-prolog expects, and print a report.

It changes nothing, unless you give --spare-gpu. The exit status is 0 if all checks that could run passed,
1 if one failed, and 2 if none could run.
"""

import argparse
import signal
import sys
from pathlib import Path

sys.dont_write_bytecode = True  # Root should leave no files in the checkout.
sys.path.insert(1, str(Path(__file__).resolve().parents[2]))


def main():
    parser = argparse.ArgumentParser("python tests/hardware", description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "--spare-gpu",
        metavar="UUID",
        help="also DESTROY and create slices on this GPU, then restore its layout; drain the node first",
    )
    options = parser.parse_args()
    try:
        import pynvml
    except ImportError:
        return cannot_run("nvidia-ml-py is missing; use the Python that slurm-mig-prolog is installed in")
    import checks_read_only
    import checks_spare_gpu
    import gpus
    import report
    import spare_gpu

    try:
        pynvml.nvmlInit()
        if not gpus.all_gpus():
            return cannot_run("the driver shows no GPU; run this on a GPU node, outside any job")
        spare = None if options.spare_gpu is None else spare_gpu.SpareGpu(options.spare_gpu)
    except pynvml.NVMLError as error:
        return cannot_run(f'the NVIDIA driver answered "{error}"; try "nvidia-smi -L"')
    except spare_gpu.NotSpare as error:
        return cannot_run(error)

    result = report.Report()
    result.print_node()
    result.run(checks_read_only)
    if spare:
        checks_spare_gpu.SpareCheck.spare = spare
        for number in (signal.SIGHUP, signal.SIGTERM):
            signal.signal(number, signal.default_int_handler)
        print(f"\nThe layout of GPU {spare.minor}:{spare_gpu.describe(spare.first_layout)}", flush=True)
        try:
            result.run(checks_spare_gpu)
        finally:
            for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
                signal.signal(number, signal.SIG_IGN)
            result.run_one(checks_spare_gpu.Afterwards("the_layout_is_restored"))
    result.print_totals()
    return 0 if result.wasSuccessful() else 1


def cannot_run(reason):
    print(f"tests/hardware: {reason}", file=sys.stderr)
    return 2


try:
    sys.exit(main())
except KeyboardInterrupt:
    sys.exit(130)
