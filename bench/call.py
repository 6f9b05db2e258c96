"""Times one call of the Python module, without the interpreter's start.

usage: call.py merge|merge_all|verify|inspect JSON_OPTIONS FILE INPUT...
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import h5stitch


def timed(call: Callable[[], Any]) -> Any:
    start = time.perf_counter()
    result = call()
    print(json.dumps({"seconds": time.perf_counter() - start}))
    return result


def main(call: str, options: dict[str, Any], file: str, inputs: list[str]) -> None:
    arguments = {"merge": [inputs, file], "verify": [file, inputs]}.get(call, [inputs])
    timed(lambda: getattr(h5stitch, call)(*arguments, **options))


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]), sys.argv[3], sys.argv[4:])
