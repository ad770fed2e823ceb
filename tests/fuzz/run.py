"""Fuzz the parsers. scripts/fuzz runs this under the sanitizers."""

import argparse
import faulthandler
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from random import Random

from model_targets import MODEL_TARGETS
from search_targets import SEARCH_TARGETS
from targets import PARSER_TARGETS

from fheformer.convert.schedule import timing

TARGETS = PARSER_TARGETS | MODEL_TARGETS | SEARCH_TARGETS
ROUND_SECONDS = 60  # of CPU: a round that takes longer counts as a hang, and ends the process


def fuzz(name, seeds, seconds):
    """Return the counts of outcomes. Each kind of failure is printed once, with its seed."""
    outcomes, start = Counter(), time.process_time()
    with ExitStack() as stack:
        target = TARGETS[name](Path(stack.enter_context(tempfile.TemporaryDirectory())))
        if isinstance(target, ExitStack):
            stack.push(target)
        for seed in seeds:
            if time.process_time() - start > seconds:
                break
            print(f"\r{name} {seed} ", end="", file=sys.stderr)  # a crash leaves its seed here
            signal.setitimer(signal.ITIMER_PROF, ROUND_SECONDS)
            try:
                outcomes["answered" if target(Random(seed)) else "refused"] += 1
            except Exception as error:
                frame = traceback.extract_tb(error.__traceback__)[-1]
                place = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
                if not outcomes[place]:
                    print(f"{name}, seed {seed}: {traceback.format_exc(-3)}", flush=True)
                outcomes[place] += 1
        signal.setitimer(signal.ITIMER_PROF, 0)
    print(f"\n{name}: {dict(outcomes)} in {time.process_time() - start:.0f} s of CPU", flush=True)
    return outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
    parser.add_argument("--minutes", type=float, default=10, help="of CPU, for each target")
    parser.add_argument("--rounds", type=int, default=2**62, help="the most, for each target")
    parser.add_argument("--seed", type=int, default=0, help="of the first round")
    options = parser.parse_args()
    timing._TIMINGS = 1  # or `inspect` would spend each round on timing the machine
    faulthandler.register(signal.SIGPROF, chain=True)
    seeds = range(options.seed, options.seed + options.rounds)
    results = [fuzz(name, seeds, 60 * options.minutes) for name in options.targets or TARGETS]
    return any(set(outcomes) - {"answered", "refused"} for outcomes in results)


if __name__ == "__main__":
    sys.exit(main())
