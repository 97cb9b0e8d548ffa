"""Runs a stage's cases in processes of their own, since a kernel's fault spoils a process."""

import multiprocessing
import multiprocessing.connection
import time
from collections import Counter

from gpu.device import Device

PROGRESS_SECONDS = 10


class Report:
    """The file gets every line, and the terminal those that need reading."""

    def __init__(self, file):
        self.file = file

    def line(self, text, shown=True):
        print(text, file=self.file, flush=True)
        if shown:
            print(text, flush=True)


def outcome_of(check, device):
    """A word, and any text to show."""
    try:
        return "ok", check(device)
    except AssertionError as error:
        return "WRONG", str(error)
    except Exception as error:
        return "ERROR", f"{type(error).__name__}: {error}"


def _work(make_cases, taken, pipe):
    device = Device()
    cases = list(make_cases(device))
    while True:
        with taken.get_lock():
            index, taken.value = taken.value, taken.value + 1
        if index >= len(cases):
            return
        name, check = cases[index]
        pipe.send(name)
        outcome = outcome_of(check, device)
        pipe.send(outcome)
        if outcome[0] == "ERROR":
            raise SystemExit(1)


class _Worker:
    def __init__(self, make_cases, taken):
        self.pipe, its_end = multiprocessing.Pipe(duplex=False)
        self.process = _FORK.Process(target=_work, args=(make_cases, taken, its_end), daemon=True)
        self.case, self.has_started = None, False
        self.process.start()
        its_end.close()


_FORK = multiprocessing.get_context("fork")


class Stage:
    """make_cases(device) gives each case's name, and a function of the device that checks it."""

    def __init__(self, make_cases, report, seconds):
        self.make_cases, self.report = make_cases, report
        self.deadline, self.counts = time.monotonic() + seconds, Counter()

    def run(self, workers):
        """With no workers, in this process. True if there were cases, and all were right."""
        self._run_apart(workers) if workers else self._run_here()
        count = sum(self.counts.values())
        self.report.line(f"{self.counts['ok']} of {count} cases are right.")
        return 0 < count == self.counts["ok"]

    def _note(self, name, word, text):
        self.counts[word] += 1
        self.report.line(f"{word} {name}" + (f": {text}" if text else ""), bool(text))

    def _run_here(self):
        device = Device()
        for name, check in self.make_cases(device):
            if time.monotonic() > self.deadline:
                return self._note(name, "ERROR", "the stage ran out of time")
            self._note(name, *outcome_of(check, device))

    def _run_apart(self, count):
        taken, last_progress = _FORK.Value("i", 0), time.monotonic()
        workers = [_Worker(self.make_cases, taken) for _ in range(count)]
        while workers and (left := self.deadline - time.monotonic()) > 0:
            pipes = [worker.pipe for worker in workers]
            ready = multiprocessing.connection.wait(pipes, min(left, PROGRESS_SECONDS))
            for worker in [worker for worker in workers if worker.pipe in ready]:
                if not self._hear(worker):
                    workers.remove(worker)
                    if worker.process.exitcode and worker.has_started:
                        workers.append(_Worker(self.make_cases, taken))
            if time.monotonic() > last_progress + PROGRESS_SECONDS:
                print(f"... {sum(self.counts.values())} cases so far", flush=True)
                last_progress = time.monotonic()
        for worker in workers:
            worker.process.kill()
            self._note(worker.case or "the next case", "ERROR", "the stage ran out of time")

    def _hear(self, worker):
        """False once it has ended."""
        try:
            message = worker.pipe.recv()
        except EOFError:
            worker.process.join()
            if worker.case or not (worker.has_started or worker.process.exitcode == 0):
                status = f"its process ended with status {worker.process.exitcode}"
                self._note(worker.case or "the start", "ERROR", status)
            return False
        if worker.case:
            self._note(worker.case, *message)
        worker.case, worker.has_started = None if worker.case else message, True
        return True
