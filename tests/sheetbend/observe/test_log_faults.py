import subprocess
import sys

PROGRAM = """
import logging
from collections import Counter
from sheetbend.config.schema import Config
from sheetbend.observe.log import Log

output = Log(Config().log, Counter())
logging.getLogger().error("%d things", "no number")
output.finish()
"""


def test_a_record_that_cannot_be_formatted_is_logged_and_raises_nothing():
    run = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert "%d things (the rest could not be written: TypeError" in run.stderr
