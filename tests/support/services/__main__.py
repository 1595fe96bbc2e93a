"""Install the programs that the tests require, so that no download counts against a timeout."""

import sys
from functools import partial

from tests.support.services import programs

for install in [
    *(partial(programs.require_program, name) for name in programs.PROGRAMS),
    programs.get_kafka_class_path,
]:
    try:
        install()
    except programs.MissingProgramError as error:
        print(f"{error} The tests that require it will fail.", file=sys.stderr)
