"""The graphs of the key `topology`, and the weights with which neighbours average.

networkx comes with torch. Planning a build needs neither, so they are imported when used.
"""

from __future__ import annotations

import math
import re
from itertools import compress, count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fedpipe.errors import FedpipeError, error_context, nearest_name
from fedpipe.randomness import seeded_rng
from fedpipe.sources.archives.members import file_member
from fedpipe.sources.formats.text_file import TextFile

if TYPE_CHECKING:
    from torch import Tensor

    from fedpipe.training.api.round import Round

TOPOLOGIES = "ring", "torus", "complete", "random"
_DENSE = 0.1  # above this share of all possible edges, a full matrix is the faster
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]).*")  # but not a spreadsheet's error
_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?([eE][-+]?\d+)?")
_BLOCK = 1 << 20  # so many numbers fit a CPU's cache


class Gossip:
    """Multiplies by W, where Wᵢⱼ = 1/(1 + max(degᵢ, degⱼ)) on an edge, and Wᵢᵢ takes the rest.

    Row i stands for the client `round.population.ids[i]`.
    """

    def __init__(self, round: Round, topology: str, seed: int) -> None:
        import torch

        ids, x = round.population.ids, round.x
        with error_context(f"`topology` {topology}"):
            graph = _graph(topology, ids, round.num_clients, seed)
        pairs = np.array([pair for pair in graph.edges if pair[0] != pair[1]], int).reshape(-1, 2)
        i, j = np.concatenate([pairs, pairs[:, ::-1]]).T
        degrees, own = np.bincount(i, minlength=len(ids)), np.arange(len(ids))
        self.messages = len(i)  # of one exchange
        w = 1 / (1 + np.maximum(degrees[i], degrees[j]))
        w = np.append(w, 1 - np.bincount(i, w, len(ids)))
        indices = torch.from_numpy(np.stack([np.append(i, own), np.append(j, own)]))
        matrix = (
            torch.sparse_coo_tensor(indices, torch.from_numpy(w), check_invariants=True)
            .coalesce()
            .to(x)
        )
        self._dense = matrix.to_dense() if len(w) > _DENSE * len(ids) ** 2 else None
        self._columns, self._weights = matrix.indices()[1], matrix.values()
        self._offsets = self._columns.new_tensor(np.cumsum(degrees + 1) - degrees - 1)

    def __call__(self, rows: Tensor) -> Tensor:
        """Return W·`rows`, which may overwrite them."""
        from torch.nn.functional import embedding_bag

        if self._dense is not None:
            return self._dense @ rows
        # In place, as fresh memory for all models takes longer than the sums.
        width = max(16, _BLOCK // len(rows)) if rows.is_cpu else rows.shape[1]
        for block in rows.split(width, 1):
            # A sparse product whose sums, unlike cuSPARSE's, have one order on every rank.
            bags = self._columns, block.contiguous(), self._offsets
            block.copy_(embedding_bag(*bags, mode="sum", per_sample_weights=self._weights))
        return rows


def edge_file(name: str) -> Path:
    if not (path := Path(name).expanduser().absolute()).is_file():
        near = nearest_name(name, TOPOLOGIES)
        raise FedpipeError(
            f"`topology` must be one of {', '.join(TOPOLOGIES)}, or a file of edges, and there is "
            f"no file {name}.{f' Did you mean {near}?' * bool(near)}"
        )
    return path


def _graph(name: str, ids: np.ndarray, num_clients: int, seed: int) -> Any:
    """Return a connected graph on the positions in `ids`."""
    import networkx as nx

    n = len(ids)
    if name in ("ring", "complete"):
        return nx.cycle_graph(n) if name == "ring" else nx.complete_graph(n)
    if name == "torus":
        if (rows := max(k for k in range(1, math.isqrt(n) + 1) if n % k == 0)) == 1:
            raise FedpipeError(f"{n} clients fill no grid of two or more rows. Change `clients`.")
        return nx.convert_node_labels_to_integers(nx.grid_2d_graph(rows, n // rows, periodic=True))
    graph = nx.empty_graph(n)
    for attempt in count() if name == "random" else ():
        # Twice the edges at which a random graph becomes connected. Drawn here, as networkx's
        # draws may change with its version.
        drawn = seeded_rng(seed, "topology", attempt).uniform(size=(math.ceil(n * math.log(n)), 2))
        graph.clear_edges()
        graph.add_edges_from((drawn * n).astype(int).tolist())
        if nx.is_connected(graph):
            return graph
    place = {client: position for position, client in enumerate(ids.tolist())}
    edges = _read_edges(edge_file(name), num_clients)
    graph.add_edges_from((place[i], place[j]) for i, j in edges if i in place and j in place)
    if apart := set(graph) - nx.node_connected_component(graph, 0):
        raise FedpipeError(
            f"the graph is not connected{' without its `unseen_clients`' * (n < num_clients)}: no "
            f"path leads from client {ids[0]} to client {ids[min(apart)]}. Add an edge."
        )
    return graph


def _read_edges(path: Path, clients: int) -> list[list[int]]:
    """Read two clients' numbers from each line, as spreadsheets, numpy and networkx write them."""
    # A title or a header need not be UTF-8.
    file = TextFile(file_member(path.name, str(path)), {"encoding_errors": "replace"})
    lines = [(n, line, ends) for n, line in enumerate(file.lines(), 1) if (ends := _cells(line))]
    is_pair = (np.isfinite(ends[:2]).sum() == 2 for _, _, ends in lines)
    first = next(compress(count(), is_pair), len(lines))
    # Just above the first pair, lines that are half numbers are more likely faulty edges.
    while first and np.isfinite(lines[first - 1][2]).mean() >= 0.5:
        first -= 1
    edges = []
    for number, line, ends in lines[first:]:
        if len(ends) != 2 or not all(end.is_integer() and 0 <= end < clients for end in ends):
            raise FedpipeError(
                f"line {number} must hold just the numbers of two clients, from 0 to {clients - 1}"
                f", not {line.strip()[:60]!r}.{' Leave out any index or weight.' * (len(ends) > 2)}"
            )
        edges.append(list(map(int, ends)))
    if not edges:
        raise FedpipeError("the file has no line with the numbers of two clients, such as 0,1.")
    return edges


def _cells(line: str) -> list[float]:
    """Return the line's numbers, with NaN for each word."""
    cells = re.findall(r"""[^\s,;|"'()\[\]{}]+""", _COMMENT.sub("", line))
    return [float(cell) if _NUMBER.fullmatch(cell) else math.nan for cell in cells]
