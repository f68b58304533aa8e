"""What train.py's loop is given: the budget, the log, checkpoints and the choice of export."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from typing import Any, SupportsFloat

import numpy as np
import torch
from numpy.typing import NDArray

from rover import policy_format, weights
from rover.policy_format import Arrays
from rover.run import branching, folder, measure, selection
from rover.run.budget import Budget
from rover.run.checkpoint import ANCHOR, AVERAGE, STEPS, Checkpoint, Kept
from rover.run.job import INVENTED, Job, NotLearning, Rest
from rover.run.logger import Logger, WriteErrors
from rover.system.errors import RoverError
from rover.system.files import staged
from rover.system.processes import heartbeat
from rover.system.shortfalls import shortfalls
from rover.training import distributed, warm_up
from rover.training.fast_gru import matmul_dtype
from rover.trials import worlds
from rover.weights import Policy

log = logging.getLogger(__name__)
CHECKPOINT_SECONDS = 3.0  # the most training that a crash can cost
FIRST_ROLLOUTS = 3  # in which a GPU's code is compiled and captured
# The CPU passes the `best` script after about 15M ticks. A GPU's larger batches need as many steps.
PROOF_TICKS, PROOF_ROLLOUTS, PROOF_WORLDS = 150_000_000, 600, 256


class Run:
    """Every worker has one. They follow the leader's clock, and the leader alone writes."""

    def __init__(self, job: Job) -> None:
        self._job, self._status, self._leads = job, job.status, distributed.rank() == 0
        self.simulators, self.cores = job.simulators, job.cores
        self.device = torch.device(job.device)
        self.policy_path, self.on_gpu = job.policy_path, job.on_gpu
        self.expendable = [job.latest_path, job.checkpoint_path]  # on a full disk
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device.index or 0)
        self.fused = job.fused  # whether to use Triton's kernels and torch.compile
        self.graphs = job.graphs and self.device.type == "cuda"
        # Where the update can be a CUDA graph, which an exchange through gloo cannot be part of.
        self.graph_device = job.device if self.graphs and distributed.world_size() == 1 else "cpu"
        # Replicas stay identical only if they round alike.
        can_round = matmul_dtype(job.settings.precision, self.device) == torch.bfloat16
        all_can = distributed.gather(torch.tensor(float(can_round)))[0].all()
        self.dtype = torch.bfloat16 if all_can else torch.float32
        # Ticks and restarts are in the seed so that a later start meets new worlds.
        seed = (job.settings.seed, distributed.rank(), job.start.ticks, job.restarts)
        self.random = np.random.default_rng(seed)
        self._budget = Budget(job)
        self.nominal_seconds = self._budget.nominal_seconds
        self.progress = distributed.from_leader(self._budget.progress)
        self.finished = self.export_due = self._stopped = self._goes_on = False
        self.warming_up = bool(job.settings.init) and not job.start.state.get(STEPS)
        self._warm_by = self.progress + warm_up.SHARE * (1 - self.progress)
        self._rollouts, self._updates, self._must_prove = 0, 0, job.must_prove
        self._verdict: str | None = None
        self._best, self._kept, self._last_score = job.best, Kept(job.status.kept), ""
        anchor = {
            name.removeprefix(ANCHOR): array
            for name, array in job.start.state.items()
            if name.startswith(ANCHOR)
        }
        self._anchor = [Policy.of(anchor)] if anchor else []  # the best on known biomes, if another
        self._next_save = time.monotonic() + CHECKPOINT_SECONDS
        self._errors, self._judge = WriteErrors(), selection.Judge(job, self._budget.may_compare)
        self._logger = Logger(job.settings.output, job.simulators.name, job.start, self._errors)

    def restore(self, agent: Any, **others: Any) -> None:
        """Load each part from the checkpoint, and save it from now on.

        A part is anything with `state_dict` and `load_state_dict`.
        """
        self._parts = {"": agent} | {f"{name}.": part for name, part in others.items()}
        sizes = {name: parameter.numel() for name, parameter in agent.named_parameters()}
        state = branching.fitted(self._job.start.state, self._state(), sizes)
        state = _converted(state, self.simulators.view.trainable)
        for prefix, part in self._parts.items():
            names = part.state_dict()
            part.load_state_dict({name: torch.tensor(state[prefix + name]) for name in names})
        torch.manual_seed(int(self.random.integers(2**63)))

    def log(self, /, **metrics: SupportsFloat) -> None:
        """Each reaches metrics.jsonl and TensorBoard, as the mean of its finite values."""
        self._logger.add(**{name: float(value) for name, value in metrics.items()})

    def phase(self, name: str) -> AbstractContextManager[None]:
        return self._logger.phase(name)

    def advance(self, ticks: int, scores: NDArray[Any], attempts: NDArray[Any]) -> None:
        """Count one rollout and the trials that it completed, and decide what comes next."""
        budget = self._budget
        budget.spend(ticks * distributed.world_size())
        self._rollouts, self._updates = self._rollouts + 1, self._updates + (not self.warming_up)
        if self._updates == FIRST_ROLLOUTS:
            self._status.steady_since = time.monotonic()
        save_due = time.monotonic() >= self._next_save
        clock = (budget.progress(), budget.is_spent(), save_due)
        mine = (*clock, self._status.stop, len(scores), scores.sum(), attempts.sum())
        (everyone,) = distributed.gather(torch.tensor(np.array(mine, np.float64)))
        self.progress, spent, save_due = everyone[0, :3].tolist()
        stops, trials, score, attempt_count = everyone[:, 3:].sum(0).tolist()
        self.warming_up &= self._rollouts < warm_up.ROLLOUTS and self.progress < self._warm_by
        self._stopped, self.finished = bool(stops), bool(spent or stops)
        self.export_due = budget.export_due(self.progress) or self.finished
        self._status.ticks = budget.ticks
        self._logger.add(trials, score=score, attempts=attempt_count)
        if self._leads:
            folder.take_over(self._job, self._errors)
            self._logger.write(budget.seconds, budget.ticks, self.progress)
        if save_due or self.export_due:
            self._save()

    def choose_export(self, candidate: Policy) -> Policy | None:
        """Play it against the exported policy, on fresh worlds. Returns what to write, if any.

        Until the file holds a proven policy, the one to beat is the first weights.
        """
        last = self.finished and not self._goes_on
        count = distributed.from_leader(lambda: self._budget.worlds(last))
        began, judge = heartbeat.beat(), self._judge
        chosen = worlds.draw(worlds.SELECTION, self.random, math.ceil(count / len(judge.shares)))
        moved = not torch.equal(candidate.agent.actor.weight, self._best.agent.actor.weight)
        with self.phase("export"):
            scores = judge.play((candidate, self._best, *self._anchor), chosen)
            self._budget.note_comparison(count, heartbeat.beat() - began)
            # Trials that the deadline cut short still show which is ahead, but are not scores.
            cut_short = not self._budget.may_compare()
            known, refusal = (
                next(iter(scores.values())),
                selection.refusal(judge.shares, judge.mix, scores),
            )
            if better := not refusal:
                leads = selection.leads(known[0], known[-1])
                self._anchor = [] if leads else self._anchor or [self._best]
                self._best, self._kept = candidate, Kept.PROVEN
            if self.simulators.mixed and self._kept == Kept.PROVEN and not self.finished:
                self._check_carry_over(judge.carry_over(candidate, known[0], chosen))
            if self._must_prove and not self.finished:
                self._check_learning(candidate)
        self._budget.note_wait(distributed.from_leader(lambda: heartbeat.beat() - began))
        best_score = math.nan if cut_short else known[0 if better else 1].mean()
        if math.isfinite(best_score):
            self._last_score = (
                f" The best policy scored {best_score:.1f} m on {known.shape[1]} worlds."
            )
        if not self._leads:
            return None
        self._status.exports += 1
        own = {split: math.nan if cut_short else rows[0].mean() for split, rows in scores.items()}
        names = (
            "argmax_score",
            "invented_score",
            *(f"pool_score/{name}" for name in list(own)[2:]),
        )
        self.log(**dict(zip(names, own.values(), strict=False)), best_score=best_score)
        self.log(overall_score=measure.overall(judge.shares, own), replaced=better)
        self.log(exports=self._status.exports)
        self._logger.write(self._budget.seconds, self._budget.ticks, self.progress, now=True)
        # With nothing better to lose, any trained weights replace untrained ones.
        if unproven := self._kept in (Kept.UNTRAINED, Kept.UNPROVEN) and moved:
            self._kept, refusal = Kept.UNPROVEN, ""
        refusal = refusal if moved or better else "training has not changed its actions yet"
        if refusal and cut_short:
            refusal += ", as far as time let them play"
        self._status.refusal = refusal.encode(errors="replace")[:1000]
        self._status.replaced |= not refusal
        self._status.unsaved |= better
        if self._status.unsaved and self._kept == Kept.PROVEN:
            return self._best
        return candidate if unproven else None

    @property
    def export_seconds(self) -> float:
        """What the contest's export may take, so that there is time to do without it."""
        return min(max(self._budget.seconds_left / 2, 0.3), weights.EXPORT_SECONDS)

    @contextmanager
    def exporting(self) -> Iterator[None]:
        """Training outlives a failed write, and tries it again at the next export."""
        with self.phase("export"), self._errors.reported(self.policy_path):
            began = heartbeat.beat()
            yield
            self._budget.note_export(heartbeat.beat() - began)
            self._status.kept, self._status.unsaved = self._kept, False
        self._save()

    def close(self) -> Rest | None:
        checkpoint = self._save(finished=not (self._stopped or self._goes_on))
        self._logger.close()
        if self._verdict:
            raise NotLearning(f"training does not learn: {self._verdict}")
        if self._goes_on:
            return Rest(checkpoint, self._best)
        if self._leads:
            how = "Stopped" if self._stopped else "Finished"
            ticks = f"{self._budget.ticks:,}"
            log.info("%s after %s ticks.%s", how, ticks, self._last_score)
        return None

    def _check_carry_over(self, difference: str | None) -> None:
        if difference and distributed.from_leader(self._budget.may_compare):
            if self._leads:
                log.warning("Training on the contest's simulator alone: the policy %s.", difference)
            shortfalls.note(INVENTED, f"the policy {difference}")
            self._hand_over()

    def _check_learning(self, candidate: Policy) -> None:
        """Once a start, when it has had ample training, and half of the budget is still to come."""
        ticks = self._budget.ticks - self._job.start.ticks
        if ticks >= PROOF_TICKS and self._rollouts >= PROOF_ROLLOUTS and self.progress < 0.5:
            self._must_prove = False
            chosen = worlds.draw(worlds.SELECTION, self.random, PROOF_WORLDS)
            self._verdict = self._judge.trails_script(candidate, chosen, self.progress)
            if self._verdict:
                self._hand_over()

    def _hand_over(self) -> None:
        """End train.py's loop, though not the run."""
        self.finished = self._goes_on = True

    def _state(self) -> Arrays:
        return {
            prefix + name: np.array(torch.as_tensor(value).cpu().numpy(), order="C")
            for prefix, part in self._parts.items()
            for name, value in part.state_dict().items()
        }

    def _save(self, finished: bool = False) -> Checkpoint:
        state, budget = _converted(self._state(), self.simulators.view.exportable), self._budget
        if not all(math.isfinite(array.sum()) for array in state.values()):
            raise FloatingPointError("the weights are no longer finite")
        for anchor in self._anchor:
            state |= {ANCHOR + name: array for name, array in anchor.arrays().items()}
        now = replace(self._job.start, state=state, seconds=budget.seconds, ticks=budget.ticks)
        now = replace(now, finished=finished, kept=self._status.kept)
        if self._leads:
            with self.phase("checkpoint"):
                self._write(now)
        self._next_save = time.monotonic() + CHECKPOINT_SECONDS
        return now

    def _write(self, checkpoint: Checkpoint) -> None:
        with self._errors.reported(path := self._job.checkpoint_path):
            checkpoint.save(path)
        if not self._job.settings.on_platform:  # whose folder should hold no other weights
            path = self._job.latest_path
            with self._errors.reported(path), suppress(RoverError), staged(path) as draft:
                draft.write_bytes(policy_format.serialised(checkpoint.averaged))


def _converted(state: Arrays, convert: Callable[[Arrays], Arrays]) -> Arrays:
    """`convert`, applied to the latest network and to the averaged one."""
    averaged = convert(Checkpoint(state, {}).averaged)
    return convert(state) | {
        AVERAGE + name: array for name, array in averaged.items() if AVERAGE + name in state
    }
