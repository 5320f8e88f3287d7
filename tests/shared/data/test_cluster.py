import logging
import pickle

import dask.dataframe as dd
import pytest
from distributed import Client, LocalCluster

import transsmap
from support import simulated
from support.simulated import rows, study, with_cell
from transsmap_agent.disclosure import disclose
from transsmap_shared.data import cluster as cluster_module
from transsmap_shared.data.dataset import load_dataset

AUTOMATIC = {"z": {}}


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


def spread(table):
    return dd.from_pandas(table.to_pandas(), npartitions=5)


def same_release(the_study, table, distributed):
    here, there = (transsmap.release(the_study, each, "site").coefficients for each in (table, distributed))
    assert there == pytest.approx(here, abs=1e-9)


@pytest.mark.parametrize(("family", "n"), [("gaussian", 120_000), ("binomial", 2000)])
def test_a_dask_frame_gives_the_same_release_as_one_process(client, family, n):
    table = with_cell(with_cell(rows(n, family=family), "x2", range(0, 400), None), "x1", 1500, 1e6)
    same_release(study(family, smooth=AUTOMATIC), table, spread(table))


def test_a_person_in_several_partitions_counts_once(client):
    table = simulated.visits(30, 6).sample(fraction=1, shuffle=True, seed=0)
    with pytest.raises(transsmap.DisclosureError, match="50 people, and 30"):
        transsmap.release(study(id="patient"), spread(table), "site")
    table = simulated.visits(80, 6).sample(fraction=1, shuffle=True, seed=0)
    same_release(study(id="patient"), table, spread(table))


def test_a_folder_with_a_schedulers_address_gives_the_same_release(client, tmp_path):
    table = rows(3000)
    table.write_parquet(tmp_path / "rows", partition_by="ward")
    same_release(study(smooth=AUTOMATIC), table, transsmap.Table(tmp_path / "rows", scheduler=client.scheduler.address))


def test_a_target_fits_and_predicts_on_a_dask_frame(client):
    table, sources = rows(3000), simulated.sources(study())
    here, there = (transsmap.fit(study(), each, sources) for each in (table, spread(table)))
    assert there.predict(spread(table)) == pytest.approx(here.predict(table), abs=1e-8)


def test_workers_return_summaries_for_a_release(client, monkeypatch):
    returned, apply = [], cluster_module._on_cluster

    def watched(*arguments):
        returned.append(apply(*arguments))
        return returned[-1]

    monkeypatch.setattr(cluster_module, "_on_cluster", watched)
    table = rows(50_000)
    transsmap.release(study(smooth={}), spread(table), "site")
    assert returned
    assert len(pickle.dumps(returned)) < len(table)  # under a byte a row


def test_a_bad_cell_is_named_here_and_stays_out_of_the_workers_logs(client):
    with pytest.raises(transsmap.TableError, match=r"(?s)part 2 of 5.*secret"):
        transsmap.release(study(), spread(with_cell(rows(500), "ward", 150, "secret")), "site")
    assert "secret" not in str(client.get_worker_logs())


def test_a_release_survives_the_loss_of_a_worker(client):
    table, the_study = rows(5000), study(smooth=AUTOMATIC)
    data = load_dataset(the_study, spread(table))
    holder, keys = max(client.has_what().items(), key=lambda worker: len(worker[1]))
    assert keys
    [nanny] = (each for each in client.cluster.workers.values() if each.worker_address == holder)
    client.sync(nanny.process.process.kill)
    alone = transsmap.release(the_study, table, "site", secret="secret").coefficients
    assert disclose(data).release("site", b"secret").coefficients == pytest.approx(alone)
    assert holder not in client.nthreads()


def test_without_a_cluster_dasks_threads_do_the_work(monkeypatch):
    monkeypatch.setattr(cluster_module, "_client", lambda address: None)
    same_release(study(), rows(500), spread(rows(500)))
