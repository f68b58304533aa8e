"""One variant on one seed: training it, scoring it, and keeping both results in its folder."""

import itertools
import json
import math
import re
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from rover import rules
from rover.experiment import commands
from rover.experiment.plan import Plan, Variant
from rover.experiment.sources import digest
from rover.run import measure, recipe
from rover.run.checkpoint import UNCHANGED, Checkpoint, checkpoint_path
from rover.system.errors import RoverError
from rover.system.files import staged

RESULT_NAME, LOG_NAME, REQUEST_NAME = "result.json", "log.txt", "requested.toml"
SHORTEST_RESUME_SECONDS = 15.0  # with less of a timed budget left, starting up would take it all


@dataclass(frozen=True)
class Result:
    policy: str  # its digest
    ticks: int  # trained by this experiment
    notes: list[str]
    scores: dict[str, list[float]] = field(default_factory=dict)  # of each world, by `Run._key`


@dataclass(frozen=True)
class Run:
    plan: Plan
    variant: Variant
    seed: int

    def __str__(self) -> str:
        return f"{self.variant.name}, seed {self.seed}"

    @property
    def folder(self) -> Path:
        return self.variant.folder / f"seed-{self.seed}"

    def result(self) -> Result | None:
        """If the run has finished, and its policy is still the one that it left."""
        with suppress(OSError, ValueError, TypeError):
            result = Result(**json.loads((self.folder / RESULT_NAME).read_bytes()))
            if result.policy == digest(self._policy()):
                return result
        return None

    def scores(self, split: str) -> list[float] | None:
        """More trials extend the same list of worlds, so a longer one serves for a shorter."""
        result, trials = self.result(), self.plan.options.trials
        scores = result.scores.get(self._key(split), []) if result else []
        return scores[:trials] if len(scores) >= trials else None

    def train(self) -> None:
        """Raises if the run fails. One that trains to its end and learns nothing has not failed."""
        log = self.folder / LOG_NAME
        flags = ["--resume"] if (resumed := self._is_resumable()) else self._begin()
        settings = self.variant.settings
        flags += ["--workers", str(settings.workers), "--device", settings.device]
        learned_nothing = False
        try:
            commands.train(self.folder, *flags, f"--fuse={settings.fuse}", log=log)
        except RoverError as error:
            if not (learned_nothing := "learned nothing in" in str(error)):
                raise
        if (saved := self._checkpoint()) is None or not saved.finished:
            raise RoverError("it was stopped, or ran out of time, before its last export")
        policy, text = self._policy(), log.read_text("latin-1")
        machines = set(re.findall(r"Training on (\S+) with (\d+) core", text))
        notes = {
            "never learned": learned_nothing,
            "was not shown to beat its first weights": not (saved.proven or learned_nothing),
            "never beat its start": UNCHANGED in text and saved.proven and not resumed,
            "fell back to other hardware": machines - {(settings.device, str(settings.workers))},
            "was resumed": resumed,
        }
        noted = [note for note, holds in notes.items() if holds]
        self._record(Result(digest(policy), saved.ticks - self._fresh().ticks, noted))

    def score(self) -> None:
        for split in self.plan.shares:
            if (result := self.result()) and self.scores(split) is None:
                simulator = measure.courses(split, self.plan.simulator).simulator
                flags = ("--split", split, "--simulator", simulator)
                trials, log = self.plan.options.trials, self.folder / LOG_NAME
                scores = commands.evaluate(self.folder, trials, *flags, log=log)["scores"]
                self._record(replace(result, scores=result.scores | {self._key(split): scores}))

    def _key(self, split: str) -> str:
        return f"{self.plan.simulator} {split} {self.plan.scorer}"

    def _policy(self) -> bytes:
        return (self.folder / rules.POLICY_NAME).read_bytes()

    def _record(self, result: Result) -> None:
        with staged(self.folder / RESULT_NAME) as draft:
            draft.write_text(json.dumps(asdict(result)))

    def _fresh(self) -> Checkpoint:
        """The run before any training of its own."""
        start = self.plan.start or Checkpoint({}, {})
        return start.extended(replace(self.variant.settings, seed=self.seed))

    def _checkpoint(self) -> Checkpoint | None:
        """Only one that this run has written: not the start's, or one with other settings."""
        with suppress(RoverError, OSError):
            saved, fresh = Checkpoint.load(checkpoint_path(self.folder)), self._fresh()
            if saved.has_settings(fresh.settings) and saved.ticks > fresh.ticks:
                return saved
        return None

    def _is_resumable(self) -> bool:
        if (saved := self._checkpoint()) is None or saved.finished:
            return False
        # Resuming can add a rollout to the budget. A run that was extended by hand has far more.
        budgets = (one.tick_budget or one.budget or 0 for one in (saved, self._fresh()))
        seconds_left: float = saved.budget_left["seconds"]
        return math.isclose(*budgets, rel_tol=0.01) and seconds_left >= SHORTEST_RESUME_SECONDS

    def _begin(self) -> list[str]:
        """Set aside whatever is in the folder, and return the flags of a new run."""
        if self.folder.exists():
            names = (Path(f"{self.folder}.earlier-{number}") for number in itertools.count(1))
            self.folder.rename(next(name for name in names if not name.exists()))
        self.folder.mkdir()
        # A file of our own, since the user's recipe may be edited while the experiment runs.
        values = self._fresh().settings
        (request := self.folder / REQUEST_NAME).write_text(recipe.to_toml(values), "utf-8")
        unset = {name: None for name, value in values.items() if value is None}  # TOML has no None
        flags = [f"--recipe={request.absolute()}"]
        flags += [
            f"--{name.replace('_', '-')}={value}"
            for name, value in (unset | self.plan.options.budget).items()
        ]
        if self.plan.start:
            self.plan.start.save(checkpoint_path(self.folder))
            flags.append("--resume")
        return flags
