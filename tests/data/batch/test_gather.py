import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map
from torchvision.transforms import functional as tv

from fedpipe import FedpipeError
from fedpipe.data.batch.augment import crop_and_flip_choices
from fedpipe.data.batch.noise import standard_normal
from fedpipe.randomness import keyed_bits
from tests.data.support import KINDS, assert_same, stored

ROWS = np.array([[0, 110, 5, 5, 17], [64, 3, 2, -1, -1], [9, 8, 7, 6, 1]])
DRAWS = np.random.RandomState(1).randint(-(2**63), 2**63 - 1, ROWS.shape, np.int64)
CASES = [(kind, 0) for kind in KINDS] + [("color", 0.1), ("features", 0.5)]
resident_or_not = pytest.mark.parametrize("resident", [False, True])
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def fixed_lengths(fed):
    return [9] * fed.spec.num_fields or None


@resident_or_not
def test_augmented_images_equal_torchvisions(tiny, resident):
    fed = tiny("color")
    rows = np.resize(np.arange(111), 1200)
    draws = keyed_bits(3, np.arange(1200)).view(np.int64)
    x, y = fed.gatherer("train", augment=True, resident=resident)(rows, draws)
    images, picked = (
        stored(fed, "train/images"),
        list(zip(*crop_and_flip_choices(draws, 4), strict=True)),
    )
    assert len(set(picked)) == 9 * 9 * 2
    for row, (top, left, mirrored), ours in zip(rows, picked, x, strict=True):
        image = tv.crop(
            tv.pad(Image.fromarray(images[row].transpose(1, 2, 0)), 4), top, left, 32, 32
        )
        image = tv.to_tensor(tv.hflip(image) if mirrored else image)
        assert torch.allclose(
            ours, tv.normalize(image, [0.3, 0.4, 0.5], [0.2, 0.25, 0.3]), atol=2e-6
        )
    assert y.tolist() == stored(fed, "train/labels")[rows].tolist()


@resident_or_not
def test_without_normalising_pixels_are_over_255_exactly(tiny, resident):
    fed = tiny("color")
    x, _ = fed.gatherer("test", normalize=False, resident=resident)(np.arange(53), np.arange(53))
    assert_same(x, torch.from_numpy(stored(fed, "test/images")).float() / 255)


@resident_or_not
def test_pairs_equal_a_look_up_word_by_word(tiny, resident):
    fed, rows = tiny("pairs"), [110, 0, 7, 7, 31]
    (vectors, lengths), _ = fed.gatherer("train", resident=resident)(np.array(rows))
    (ids, _), _ = fed.gatherer("train", resident=resident, ids=True)(np.array(rows))
    table = stored(fed, "embeddings")
    for k in range(2):
        tokens, offsets = (stored(fed, f"train/text/{k}/{name}") for name in ("tokens", "offsets"))
        sentences = [tokens[offsets[row] : offsets[row + 1]].tolist() for row in rows]
        expected = np.zeros((max(map(len, sentences)), len(rows), 8), np.float32)
        for b, sentence in enumerate(sentences):
            assert ids[k][:, b].tolist() == sentence + [0] * (len(expected) - len(sentence))
            for t, word in enumerate(sentence):
                expected[t, b] = table[word]
        assert_same(vectors[k], torch.from_numpy(expected))
        assert_same(lengths[k], torch.tensor(list(map(len, sentences))))
        assert ids[k].dtype == torch.int64


@resident_or_not
def test_fixed_lengths_pad_or_truncate(tiny, resident):
    gather = tiny("ids").gatherer("train", resident=resident)
    (whole, lengths), _ = gather(ROWS[0])
    assert_same(gather(ROWS[0], lengths=[2])[0], (whole[:2], lengths.clamp(max=2)))
    (long, _), _ = gather(ROWS[0], lengths=[50])
    assert long.shape == (50, 5) and long.count_nonzero() == lengths.sum()
    assert gather.text_lengths(np.array([0, -1]))[0].tolist() == [lengths[0], 0]
    with pytest.raises(FedpipeError, match="each of the 1 text fields"):
        gather(ROWS, lengths=[3, 3])


@pytest.mark.parametrize(("kind", "sigma"), CASES)
def test_resident_and_host_batches_agree_and_a_cohort_is_its_clients_stacked(tiny, kind, sigma):
    fed = tiny(kind, sigma)
    host, device = (fed.gatherer("train", augment=True, resident=r) for r in (False, True))
    assert_same(device(torch.from_numpy(ROWS), torch.from_numpy(DRAWS)), host(ROWS, DRAWS))
    cohort = host(ROWS, DRAWS, fixed_lengths(fed))
    assert all(leaf.isfinite().all() for leaf in tree_leaves(cohort))
    for c in range(len(ROWS)):
        assert_same(
            tree_map(lambda t, c=c: t[c], cohort), host(ROWS[c], DRAWS[c], fixed_lengths(fed))
        )


class DeviceRecorder(TorchDispatchMode):
    """Records the device of every tensor that an operation receives."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        given = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        self.seen |= {tensor.device.type for tensor in given}
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize(("kind", "sigma"), CASES)
def test_a_resident_call_never_needs_the_host(tiny, kind, sigma):
    """Meta tensors have no values, so reading a value or a data-dependent shape raises."""
    fed = tiny(kind, sigma)
    gather = fed.gatherer("train", "meta", augment=True, resident=True)
    rows, draws = torch.from_numpy(ROWS).to("meta"), torch.from_numpy(DRAWS).to("meta")
    with DeviceRecorder() as devices:
        batch = gather(rows, draws, fixed_lengths(fed))
    assert devices.seen == {"meta"}
    real = fed.gatherer("train", augment=True)(ROWS, DRAWS, fixed_lengths(fed))
    assert tree_map(lambda t: (t.shape, t.dtype), batch) == tree_map(
        lambda t: (t.shape, t.dtype), real
    )


@pytest.mark.parametrize(("kind", "sigma"), CASES)
def test_a_non_resident_batch_ends_on_the_device(tiny, kind, sigma):
    batch = tiny(kind, sigma).gatherer("train", "meta", augment=True)(ROWS, DRAWS)
    assert all(leaf.is_meta for leaf in tree_leaves(batch))


@resident_or_not
@pytest.mark.parametrize("kind", ["color", "features", "sentence"])
def test_changing_a_batch_does_not_change_later_batches(tiny, kind, resident):
    gather = tiny(kind).gatherer("train", resident=resident)
    first = gather(ROWS)
    kept = tree_map(torch.clone, first)
    tree_map(torch.Tensor.zero_, first)
    assert_same(gather(ROWS), kept)


def test_threads_and_pickles_give_the_same_batches(tiny):
    gather = tiny("color", 0.1).gatherer("train", augment=True)
    pickled = pickle.dumps(gather)
    assert len(pickled) < 2000
    with ThreadPoolExecutor(4) as pool:
        batches = list(pool.map(lambda shift: gather(ROWS, DRAWS + shift), range(16)))
    assert_same(batches, [pickle.loads(pickled)(ROWS, DRAWS + shift) for shift in range(16)])


def test_normal_numbers_are_the_quantiles_of_keyed_bits():
    rows = np.array([0, 5, 2**40])
    bits = keyed_bits(2**64 - 5, rows[:, None], np.arange(4)).view(np.int32)[:, :7]
    expected = stats.norm.ppf(((bits >> 8) + 0.5) / 2**24 + 0.5)
    assert np.allclose(standard_normal(2**64 - 5, torch.from_numpy(rows), 7), expected, atol=1e-5)


@pytest.mark.parametrize("part", ["train", "test"])
def test_noise_grows_with_the_client_id(tiny, part):
    noisy, clean = tiny("color", 0.3), tiny("color")
    for client in range(4):
        x, plain = (
            next(iter(fed.eval_loader(part, client=client, normalize=False)))[0]
            for fed in (noisy, clean)
        )
        noise = (x - plain).flatten(1).numpy()
        if client == 0:
            assert not noise.any()
            continue
        assert stats.kstest(noise.ravel(), "norm", (0, 0.3 * client / 3)).pvalue > 0.001
        assert np.abs(np.corrcoef(noise) - np.eye(len(noise))).max() < 0.1


def test_noise_on_features_is_in_their_own_unit(tiny):
    x, plain = (next(iter(tiny("features", s).eval_loader("train", client=3)))[0] for s in (2, 0))
    assert (x - plain).std() == pytest.approx(2, rel=0.15)


def test_noise_belongs_to_the_row_and_moves_with_its_crop(tiny):
    fed = tiny("color", 0.3)
    rows, draws = fed.split.train[3][:15], DRAWS.ravel()
    gather = fed.gatherer("train", normalize=False, augment=True)
    for row, top, left, mirrored, ours in zip(
        rows, *crop_and_flip_choices(draws, 4), gather(rows, draws)[0], strict=True
    ):
        image = tv.crop(tv.pad(gather(np.array([row]))[0][0], 4), top, left, 32, 32)
        assert_same(ours, tv.hflip(image) if mirrored else image)


@needs_gpu
@resident_or_not
@pytest.mark.parametrize(("kind", "sigma"), CASES)
def test_a_gpu_gives_the_hosts_batches(tiny, kind, sigma, resident):
    fed = tiny(kind, sigma)
    batch = fed.gatherer("train", "cuda", augment=True, resident=resident)(ROWS, DRAWS)
    expected = fed.gatherer("train", augment=True)(ROWS, DRAWS)
    assert_same(batch, tree_map(torch.Tensor.cuda, expected), rtol=1e-5, atol=1e-4)


@needs_gpu
@pytest.mark.parametrize(("kind", "sigma"), CASES)
def test_a_cuda_graph_captures_a_resident_call(tiny, kind, sigma):
    fed = tiny(kind, sigma)
    gather = fed.gatherer("train", "cuda", augment=True)
    assert gather.resident
    rows, draws = torch.zeros(2, *ROWS.shape, dtype=torch.int64, device="cuda")
    expected = gather(ROWS, DRAWS, fixed_lengths(fed))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        batch = gather(rows, draws, fixed_lengths(fed))
    rows.copy_(torch.from_numpy(ROWS))
    draws.copy_(torch.from_numpy(DRAWS))
    graph.replay()
    assert_same(batch, expected)
