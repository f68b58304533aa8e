"""The result of an experiment in words and figures."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rover.experiment.plan import Plan, Variant
from rover.experiment.runs import LOG_NAME, Result, Run
from rover.run import measure
from rover.system.commands import command
from rover.trials.statistics import MOST_SEEDS, Comparison
from rover.trials.worlds import OPEN

HEADINGS = ("overall", "difference", "95% interval", "verdict", "by seed")


@dataclass(frozen=True)
class Entry:
    """A variant, with those of its runs that were trained and scored."""

    variant: Variant
    results: dict[int, Result]  # by seed
    folders: list[Path]
    scores: dict[str, NDArray[np.float64]]  # [seeds, worlds] for each split
    overall: NDArray[np.float64]
    failures: list[str]

    @classmethod
    def of(cls, plan: Plan, variant: Variant, causes: dict[Path, str]) -> "Entry":
        splits, results, runs, failures = plan.shares, {}, [], []
        for run in (Run(plan, variant, seed) for seed in plan.options.seeds):
            if (result := run.result()) and all(map(run.scores, splits)):
                results[run.seed] = result
                runs.append(run)
            else:
                cause = causes.get(run.folder, "its files were changed")
                failures.append(f"{run} FAILED: {cause} (see {run.folder / LOG_NAME})")
        scores = {split: np.array([run.scores(split) for run in runs]) for split in splits}
        overall = measure.overall(plan.shares, scores)
        return cls(variant, results, [run.folder for run in runs], scores, overall, failures)


class Table:
    def __init__(self, plan: Plan, failures: dict[Path, str]) -> None:
        self.plan = plan
        self.entries = [Entry.of(plan, variant, failures) for variant in plan.variants]
        self._base, self._others = self.entries[0], self.entries[1:]
        self.headings = ("variant", "ticks", *plan.shares, *HEADINGS)

    def __str__(self) -> str:
        rows = [self.headings, *self.rows()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        blocks = ["\n".join(self.setting()), "\n".join([self.title(), *lines])]
        blocks += ["\n".join(self.notes()), "\n".join(self.conclusion())]
        return "\n\n".join(filter(None, blocks))

    def setting(self) -> Iterator[str]:
        options = self.plan.options
        ((unit, amount),) = options.budget.items()
        start = f" on from {options.start}" if options.start else ""
        common = f", all with {options.common}" if options.common else ""
        yield f"{amount:,.0f} {unit} a run{start}, seeds {_listed(options.seeds)}{common}"
        for variant in self.plan.variants:
            workers, device = variant.settings.workers, variant.settings.device
            machine = f"{workers} worker{'s' * (workers != 1)} on {device}"
            yield f"{variant.name}: {variant.flags or 'no flags'}; {machine}; {variant.folder}"

    def title(self) -> str:
        plan, total = self.plan, sum(self.plan.shares.values()) or 1
        parts = (
            f"{share / total:.0%} {split} ({measure.courses(split, plan.simulator).simulator})"
            for split, share in plan.shares.items()
        )
        return f"Metres on {plan.options.trials:,} worlds a split. Overall is {', '.join(parts)}"

    def rows(self) -> Iterator[tuple[str, ...]]:
        for entry in self.entries:
            if not entry.results:
                yield entry.variant.name, *[""] * (len(self.headings) - 3), "every run failed", ""
                continue
            means = dict(zip(entry.results, entry.overall.mean(1), strict=True))
            ticks = np.mean([result.ticks for result in entry.results.values()])
            difference = interval = ""
            if comparison := self._compare(entry):
                difference = f"{comparison.difference:+.1f}"
                if comparison.interval:
                    interval = "{:+.1f} to {:+.1f}".format(*comparison.interval)
            yield (
                entry.variant.name,
                f"{ticks / 1e6:,.1f}M",
                *(f"{scores.mean():.1f}" for scores in (*entry.scores.values(), entry.overall)),
                difference,
                interval,
                self._verdict(entry) + f" ({len(entry.failures)} failed)" * bool(entry.failures),
                " ".join(
                    f"{means[seed]:.1f}" if seed in means else "failed"
                    for seed in self.plan.options.seeds
                ),
            )

    def notes(self) -> Iterator[str]:
        if self.plan.mix.get(OPEN):
            yield "A variant trains on novel-open, so scores there say nothing about new biomes."
        if len(self._others) > 1:
            yield f"The {len(self._others)} intervals are widened to hold together with 95%."
        for entry in self.entries:
            yield from entry.failures
            seeds = defaultdict(list)
            for seed, result in entry.results.items():
                for note in result.notes:
                    seeds[note].append(seed)
            for note, noted in seeds.items():
                yield f"{entry.variant.name} {note}: seed{'s' * (len(noted) > 1)} {_listed(noted)}"

    def conclusion(self) -> Iterator[str]:
        """Names the best of the variants that are shown to beat the base, or else the base."""
        base = self._base.variant.name
        if not self._base.results:
            yield f"There is no winner, since every run of {base} failed."
            return
        better = [entry for entry in self._others if self._verdict(entry) == "better"]
        better = [entry for entry in better if not entry.failures]
        winner = max(better, key=lambda entry: entry.overall.mean(), default=self._base)
        variant = winner.variant
        if better:
            yield f"{variant.name} wins: it has the best mean of those shown to beat {base}."
        else:
            yield f"{base} stands: nothing is shown to beat it, with no failed run."
        if variant.kept:
            yield "Its runs were kept from before: restore their code before you submit."
        for name in ("init", "leave_out"):
            if getattr(variant.settings, name):
                yield f"Its recipe sets {name}, which is for home use: take that out of a copy."
        if variant.settings.device == "cpu" and (
            variant.settings.slots or variant.settings.minibatches
        ):
            yield "Its batch sizes were chosen on the CPU, so a GPU will keep its own."
        yield command("submit", "--recipe", winner.folders[0].absolute())

    def _compare(self, entry: Entry) -> Comparison | None:
        if entry is self._base or not (entry.results and self._base.results):
            return None
        return Comparison.of(self._base.overall, entry.overall, len(self._others))

    def _verdict(self, entry: Entry) -> str:
        if not (comparison := self._compare(entry)):
            return "base" if entry is self._base else "cannot tell: the base failed"
        if comparison.verdict == "better" and "train" in entry.scores:
            known = (one.scores["train"].mean(0) for one in (self._base, entry))
            if loss := measure.known_loss(self.plan.mix, *known):
                return f"too costly: {loss}"
        if comparison.verdict != "cannot tell":
            return comparison.verdict
        if np.array_equal(entry.overall, self._base.overall):
            return "cannot tell: the scores are identical"
        if comparison.interval is None:
            return "cannot tell: needs at least 2 seeds and 2 trials"
        if seeds := comparison.seeds_needed():
            return f"cannot tell: needs about {seeds} seeds"
        if seeds := comparison.seeds_needed(worlds_too=False):
            return f"cannot tell: needs more trials, and {seeds} seeds or more"
        return f"cannot tell: needs over {MOST_SEEDS:,} seeds"


def _listed(seeds: list[int] | tuple[int, ...]) -> str:
    return " ".join(map(str, seeds))
