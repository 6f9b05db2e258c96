"""Reads one plane of a set, and then merges it: stitch.py 'testdata/cholla/0.h5.*' 0.h5 density"""

import sys

import h5stitch

inputs, output, name = sys.argv[1:]
try:
    with h5stitch.open(inputs) as dump:
        print(f"the first plane sums to {dump[name][0].sum():.6f}")
    report = h5stitch.merge(inputs, output, verify=True)
    print(f"merged {report.parts} parts")
except h5stitch.Error as error:
    sys.exit(f"error: {error}")
