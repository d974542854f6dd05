"""The graphs of `topology`, and files of edges as people save them."""

from functools import partial
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pytest
import torch

from fedpipe.errors import FedpipeError
from fedpipe.training.methods.topology import Gossip
from tests.training.support import train


def matrix(topology, clients, seed=0, unseen=()):
    population = SimpleNamespace(ids=np.delete(np.arange(clients), list(unseen)))
    round = SimpleNamespace(population=population, num_clients=clients, x=torch.zeros(1).double())
    return Gossip(round, str(topology), seed)(torch.eye(len(population.ids)).double())


def gap(w):
    return 1 - torch.linalg.eigvalsh(w).abs().sort().values[-2].item()


def test_spectral_gaps(monkeypatch):
    monkeypatch.setattr("fedpipe.training.methods.topology._BLOCK", 1)
    assert gap(matrix("ring", 16)) == pytest.approx(0.0507, abs=5e-5)
    assert gap(matrix("ring", 100)) == pytest.approx(2 / 3 * (1 - np.cos(2 * np.pi / 100)))
    assert gap(matrix("torus", 60)) == pytest.approx(2 / 5 * (1 - np.cos(2 * np.pi / 10)))
    assert gap(matrix("complete", 9)) == pytest.approx(1)


@pytest.mark.parametrize("clients", [1, 2, 3, 150])
@pytest.mark.parametrize("topology", ["ring", "random"])
def test_weights_are_doubly_stochastic_and_connect_all(topology, clients):
    w = matrix(topology, clients)
    assert torch.equal(w, w.T) and w.min() >= 0 and np.allclose(w.sum(1), 1)
    assert nx.is_connected(nx.from_numpy_array(w.numpy()))


def test_a_random_graph_follows_the_seed():
    first, again, other = (matrix("random", 20, seed) for seed in (0, 0, 1))
    assert torch.equal(first, again) and not torch.equal(first, other)


@pytest.mark.parametrize(
    "text, encoding",
    [
        ("0 1 {}\n1 2 {}\n2 3 {}\n3 0 {}\n", "ascii"),
        ("source,target\r\n0,1\r\n1,2\r\n2,3\r\n3,0\r\n,\r\n", "utf-8-sig"),
        ('Our ring\n\n"von";"nach"\n"0";"1"\n"1";"2"\n"2";"3"\n"3";"0"', "cp1252"),
        ("Ring of 4 clients\n0 1\n1 2\n2 3\n3 0\n", "ascii"),
        ("Graph 2,\n2026,\nsource,target\n0,1\n1,2\n2,3\n3,0\n", "ascii"),
        ("Gerät;Nachbar\r0;1\r1;2\r2;3\r3;0\r", "cp1252"),
        ("0\t1\n1\t2\n2\t3\n3\t0\n", "utf-16"),
        ("# both ways\n0 1\n1 0\n1 1\n1.0 2.0 # and so on\n2 3\n0 3\n", "ascii"),
        ("[\n[0, 1],\n[1, 2],\n[2, 3],\n[3, 0]\n]", "ascii"),
    ],
)
def test_files_of_edges(tmp_path, text, encoding):
    (file := tmp_path / "edges").write_bytes(text.encode(encoding))
    assert torch.equal(matrix(file, 4), matrix("ring", 4))


@pytest.mark.parametrize("name", ["edges.txt", "edges.txt.gz"])
def test_files_of_numpy_and_networkx(tmp_path, name):
    ring, file = nx.cycle_graph(4), tmp_path / name
    for save in partial(np.savetxt, X=ring.edges, header="i j"), partial(nx.write_edgelist, ring):
        save(file)
        assert torch.equal(matrix(file, 4), matrix("ring", 4))


@pytest.mark.parametrize(
    "text, words",
    [
        ("0 1\n2 3", "not connected: no path leads from client 0 to client 2"),
        ("1 2\n2 3\n3 4", "line 3 must hold .* two clients, from 0 to 3, not '3 4'.$"),
        ("0 1\n1 2.5", "line 2 must"),
        ("0 1 0.5\n", "line 1 must hold .* not '0 1 0.5'. Leave out any index or weight"),
        ("PK\x03\x04", "is a zip archive, and not a text file"),
        ("0 1\nl 2", "line 2 must"),
        ("from,to\nNaN,1\n1,2", "line 2 must"),
        ("O,1\n1,2", "line 1 must"),
        ("from\n0\n1\n2", "line 2 must"),
        ("edge,from,to\ne1,0,1", "line 2 must .* Leave out any index"),
        ("0,1\n#REF!,2", "line 2 must"),
        ("a b\nb c", "no line with the numbers"),
    ],
)
def test_bad_files(tmp_path, text, words):
    (file := tmp_path / "edges").write_text(text)
    with pytest.raises(FedpipeError, match=words):
        matrix(file, 4)


def test_graphs_that_cannot_be(tmp_path):
    with pytest.raises(FedpipeError, match="7 clients fill no grid"):
        matrix("torus", 7)
    with pytest.raises(FedpipeError, match="Did you mean ring"):
        matrix("rings", 4)
    (file := tmp_path / "edges").write_text("0 1\n1 2\n2 3")
    with pytest.raises(FedpipeError, match="not connected without its `unseen_clients`"):
        matrix(file, 4, unseen=[1])


def test_a_run_does_not_go_on_with_other_edges(fed, tmp_path, caplog):
    nx.write_edgelist(nx.path_graph(7), file := tmp_path / "edges.txt")
    flags = {"algorithm": "dsgd", "topology": file, "model": "linear"}
    train(fed, tmp_path / "run", rounds=1, **flags)
    nx.write_edgelist(nx.star_graph(6), file)
    again = train(fed, tmp_path / "run", rounds=1, **flags)
    assert "edges.txt changed" in caplog.text
    assert again.metrics[0]["consensus"] == train(fed, rounds=1, **flags).metrics[0]["consensus"]
