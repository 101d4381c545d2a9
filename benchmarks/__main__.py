"""`python -m benchmarks` times `train` beside its peers. `python -m benchmarks NAME [ARGUMENT ...]` runs one part."""

import argparse

from benchmarks import growth, latency, training

PARTS = {
    "named": training.named,
    "eager": training.eager,
    "unfamiliar": training.unfamiliar,
    "blas": training.against_blas,
    "start-up": latency.start_up,
    "one-row": latency.one_row,
    "scale": growth.scale,
    "options": growth.options,
    "crowding": growth.crowding,
}

if __name__ == "__main__":
    listing = "\n".join(f"{name:12}{part.__doc__}" for name, part in PARTS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=listing, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", nargs="?", choices=PARTS)
    parser.add_argument("arguments", nargs="*", help="workloads' names; for `unfamiliar`, the first seed and the count")
    given = parser.parse_args()
    for name in [given.part] if given.part else ["named", "eager"]:
        PARTS[name](*given.arguments)
