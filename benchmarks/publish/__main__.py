"""Writes the tables and charts of the README and the docs, from benchmarks/results."""

import argparse

from benchmarks.publish import ROOT, publish

argparse.ArgumentParser("python -m benchmarks.publish", description=__doc__).parse_args()
for path in publish():
    print(f"Wrote {path.relative_to(ROOT)}")
