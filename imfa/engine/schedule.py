"""Learning-rate schedules, which stretch to the length of the run."""

from collections.abc import Sequence


class StepSchedule:
    """Multiplies the rate by `factor` after each of `drops` out of `length` equal parts of the run.

    Args:
        warmup: iterations over which the rate grows linearly from `warmup_factor`. It takes at
            most a fifth of a short run.
    """

    def __init__(
        self,
        drops: Sequence[int],
        length: int,
        factor: float = 0.1,
        warmup: int = 0,
        warmup_factor: float = 0.001,
    ) -> None:
        self.drops, self.length, self.factor = list(drops), length, factor
        self.warmup, self.warmup_factor = warmup, warmup_factor

    def __call__(self, iteration: int, max_iter: int) -> float:
        passed = sum(iteration * self.length >= drop * max_iter for drop in self.drops)
        warmup = min(self.warmup, max_iter // 5)
        warmed = 1.0 if iteration >= warmup else iteration / warmup
        return self.factor**passed * (self.warmup_factor + (1 - self.warmup_factor) * warmed)
