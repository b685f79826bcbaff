"""A group of workers, and what can happen to it."""

import random
import signal
import time
from collections.abc import Callable

from harness import wait_for
from harness.kafka import Kafka
from harness.services import Services, frozen
from harness.sluicebox import Process, Sluicebox

WORKERS = 3


class Fleet:
    def __init__(self, box: Sluicebox, kafka: Kafka, services: Services, seed: int) -> None:
        self.box, self.kafka, self.services, self.rng = box, kafka, services, random.Random(seed)
        self.workers = [box.start("run") for _ in range(WORKERS)]

    def until(self, what: str, probe: Callable[[], object], seconds: float = 120, pause: float = 0.3) -> None:
        """Fails as soon as any worker exits by itself."""

        def happened() -> object:
            for worker in self.workers:
                assert worker.popen.poll() is None, f"{worker.stderr_file} ends:\n{worker.stderr[-4000:]}"
            return probe()

        wait_for(f"{what}; see {self.box.folder}", happened, seconds, pause)

    def at_work(self, worker: Process) -> Process:
        client = worker.client_id
        self.until(f"{client} to have partitions", lambda: self.kafka.members(self.box.name).get(client))
        return worker

    def victim(self) -> Process:
        worker = self.at_work(self.rng.choice(self.workers))
        # Otherwise each fault would come just after the commit that was waited for.
        time.sleep(self.rng.uniform(0, 1))
        return worker

    def add(self) -> Process:
        self.workers.append(self.box.start("run"))
        return self.workers[-1]

    def remove(self, worker: Process) -> None:
        self.workers.remove(worker)
        worker.stop()

    def kill_a_worker(self) -> None:
        self.workers.remove(worker := self.victim())
        worker.popen.kill()
        worker.exits(-signal.SIGKILL)
        self.add()

    def freeze_a_worker(self) -> None:
        worker = self.victim()

        def replaced() -> bool:
            members = self.kafka.members(self.box.name)
            return worker.client_id not in members and any(members.values())

        with frozen(worker.popen.pid):
            self.until("the group to drop the frozen worker", replaced)
            # Its successors commit meanwhile, so that what it holds is stale when it wakes.
            time.sleep(2)

    def add_a_worker(self) -> None:
        self.at_work(self.add())

    def remove_a_worker(self) -> None:
        self.remove(self.victim())

    def restart_the_broker(self) -> None:
        with self.services.stopped("kafka"):
            pass

    def restart_s3(self) -> None:
        with self.services.stopped("s3"):
            time.sleep(self.rng.uniform(1, 3))

    def freeze_kms(self) -> None:
        """moto would forget its keys in a restart. Only a new worker needs KMS, so one is replaced meanwhile."""
        self.remove(self.victim())
        with frozen(self.services.pid("aws")):
            newcomer = self.add()
            time.sleep(self.rng.uniform(2, 4))
        self.at_work(newcomer)

    def round_of_faults(self) -> list[Callable[[], None]]:
        faults = [self.kill_a_worker, self.freeze_a_worker, self.add_a_worker, self.remove_a_worker,
                  self.restart_the_broker, self.restart_s3, self.freeze_kms]  # fmt: skip
        return self.rng.sample(faults, len(faults))
