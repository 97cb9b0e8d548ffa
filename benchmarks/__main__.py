"""In a checkout, another name for `python -m mxop bench`."""

import argparse

from mxop._cli.bench import command

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=command.__doc__)
    command.add_arguments(parser)
    command.run(parser.parse_args())
