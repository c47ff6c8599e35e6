"""A sweep on a real Dask cluster."""

import contextlib
import os
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import wgf

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")


@contextlib.contextmanager
def local_cluster(folder, workers, threads=1, deaths_allowed=3):
    config = {
        "distributed.scheduler.allowed-failures": deaths_allowed,
        "distributed.deploy.lost-worker-timeout": "1h",  # Or a slow restart is given up on.
        "temporary-directory": str(folder),
    }
    with (
        dask.config.set(config),
        distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=threads,
            host="127.0.0.1",
            dashboard_address=None,
            # Even with no dashboard the scheduler serves health checks, by default on a fixed port.
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with local_cluster(tmp_path_factory.mktemp("dask"), workers=2) as client:
        yield client


def test_results_have_the_same_bits_serially_on_the_pool_on_dask_and_stored(client, tmp_path):
    times = [0.1, 0.5]

    def study(solver, temperature):
        problem = wgf.problems.single_index(5, "tanh", "tanh", temperature=temperature)
        run = wgf.solve(problem.reduced(), solver, times)
        long = np.random.default_rng(0).standard_normal(100_000)  # BLAS would use threads on it.
        return {"risk": run.risk, "overlap": run.observables["overlap"][-1], "dot": long @ long}

    def bits(**options):
        table = wgf.sweep(study, grid, **options)
        assert list(table) == ["solver", "temperature", "risk", "overlap", "dot"]
        return [[np.asarray(v).tobytes() for v in table[name]] for name in list(table)[2:]]

    langevin = [wgf.Particles(100, step=0.05, seed=seed) for seed in (0, 1)]
    grid = {"solver": [*langevin, wgf.FiniteVolume(cells=50)], "temperature": [0.01, 0.02]}
    with ThreadPoolExecutor(1) as executor:
        serial = bits(executor=executor)
    assert len(set(serial[0])) == 6
    assert bits(out=tmp_path) == serial
    assert bits(out=tmp_path) == serial
    assert bits(executor=client) == serial
    assert bits(executor=client.get_executor()) == serial


def test_identical_calls_are_not_merged(client):
    for executor in (client, client.get_executor()):
        table = wgf.sweep(lambda a: uuid.uuid4().hex, {"a": [0, 0, 0]}, executor=executor)
        assert len(set(table["value"])) == 3


def test_a_sweep_survives_the_loss_of_a_worker(client, tmp_path):
    def function(a):
        if a == 3 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(9)
        return a * a

    table = wgf.sweep(function, {"a": range(8)}, executor=client, out=tmp_path / "store")
    assert (tmp_path / "died").exists()
    assert table == {"a": list(range(8)), "value": [a * a for a in range(8)]}


def test_a_point_that_always_kills_its_worker_spares_the_one_beside_it(tmp_path):
    def function(role):
        started = tmp_path / "started"
        if role == "killer":
            while not started.exists():
                time.sleep(0.01)
            os._exit(9)
        if not started.exists():
            started.touch()
            time.sleep(120)
        return 1

    with (
        local_cluster(tmp_path, workers=1, threads=2, deaths_allowed=0) as client,
        pytest.warns(RuntimeWarning, match="1 of 2 points failed"),
    ):
        table = wgf.sweep(function, {"role": ["killer", "bystander"]}, executor=client)
    assert table["value"] == [None, 1] and "KilledWorker" in table["failure"][0]


@pytest.mark.filterwarnings("error:The sweep is waiting")
def test_a_cluster_with_no_workers_is_not_waited_for_in_silence(tmp_path, monkeypatch):
    monkeypatch.setattr("wgf.sweeps.workers._PATIENCE", 0.01)
    with local_cluster(tmp_path, workers=0) as client:
        for executor in (client, client.get_executor()):
            with pytest.raises(RuntimeWarning, match="no workers"):
                wgf.sweep(lambda a: a, {"a": [1]}, executor=executor)
