"""Jobs that run in turn, and what is expected of them. A target draws only on the jobs of its own group."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from bench.jobs import Job
from bench.targets import Figure, Target

FLAT = 1.15


@dataclass
class Group:
    title: str
    charted: bool = False
    jobs: list[Job] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)

    def add(self, job: Job) -> Job:
        if job not in self.jobs:
            self.jobs.append(job)
        return job

    def add_all(self, jobs: Iterable[Job]) -> list[Job]:
        return [self.add(job) for job in jobs]

    def expect(self, text: str, figure: Figure, comparison: str, limit: float, unit: str = "×") -> None:
        self.targets.append(Target(text, figure, comparison, limit, unit))
