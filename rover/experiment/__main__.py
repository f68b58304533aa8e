"""`python -m rover.experiment`: did a change help?"""

import logging
import signal
import sys

from rover.experiment import page
from rover.experiment.options import Options
from rover.experiment.plan import make_plan
from rover.experiment.schedule import carry_out
from rover.experiment.table import Table
from rover.system import flags
from rover.system.errors import clear_errors
from rover.system.files import staged
from rover.system.machine import outlive_the_log_reader

TABLE_NAME, PAGE_NAME = "experiment.txt", "experiment.html"


def experiment(options: Options) -> Table:
    plan = make_plan(options)
    table = Table(plan, carry_out(plan))
    for name, text in ((TABLE_NAME, f"{table}\n"), (PAGE_NAME, page.render(table))):
        with staged(options.output / name) as draft:
            draft.write_text(text, "utf-8", "replace")
    return table


def _stop(number: int, _: object) -> None:
    logging.warning("Stopped. The same command goes on from here.")
    sys.exit(128 + number)


def main() -> None:
    outlive_the_log_reader()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("rover").setLevel(logging.INFO)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    with clear_errors():
        options = flags.parse(Options)
        table = experiment(options)
    print(f"Wrote {options.output / TABLE_NAME} and {options.output / PAGE_NAME}\n\n{table}")
    sys.exit(any(entry.failures for entry in table.entries))


if __name__ == "__main__":
    main()
