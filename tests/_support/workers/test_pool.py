import json
import os
import signal

import pytest
from support.processes import in_own_network

from textkiln._support.workers.pool import Lost, Pool
from textkiln.errors import InputError, TextkilnError


def make_setup(folder):
    def setup(number):
        def work(job):
            print("noise on standard output")
            marker = folder / "died"
            if job == "always dies" or (job == "dies once" and not marker.exists()):
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            if job == "raises":
                raise InputError("its own message")
            return job, os.getpid()

        return work

    return setup


def test_results_come_in_order_and_dead_workers_are_replaced(tmp_path):
    with Pool(make_setup(tmp_path), 2) as pool:
        results = list(pool.map(["dies once", *range(20), "always dies", "last"]))
    assert isinstance(results.pop(-2), Lost)
    assert [job for job, _ in results] == ["dies once", *range(20), "last"]
    for pid in {pid for _, pid in results}:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


def test_workers_are_recycled(tmp_path):
    with Pool(make_setup(tmp_path), 1, jobs_per_worker=2) as pool:
        assert len({pid for _, pid in pool.map(range(5))}) == 3


def test_workers_that_die_as_they_start_are_given_up():
    pool = Pool(lambda _: os._exit(9), 1)
    with pool, pytest.raises(TextkilnError, match=r"die as they start \(exit status 9\)"):
        list(pool.map([1]))


def test_an_error_in_a_job_reaches_the_caller(tmp_path):
    with Pool(make_setup(tmp_path), 2) as pool, pytest.raises(InputError, match="its own message"):
        list(pool.map([1, "raises", 2]))


@pytest.mark.slow
def test_on_ray_only_workers_that_may_use_a_gpu_reserve_one(blank_spacy, tmp_path):
    in_own_network("-m", "support.on_ray_with_a_gpu", blank_spacy, tmp_path)
    core, both = [1, 0], [1, 1]
    # Federating with cpu and auto, and then spaCy, for which auto means the CPU.
    assert json.loads((tmp_path / "held.json").read_text()) == [core, both, core]
