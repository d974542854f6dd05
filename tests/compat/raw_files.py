"""Raw folders, laid out as users of `data_loader.py` keep them."""

import gzip
import shutil
import tarfile
import zipfile

from tests.samples import sample

GLOVE = "glove.840B.300d.txt"


def lay_out_text(root):
    """Write SNLI and Sent140 as EPISODE++ keeps them, with real 50d vectors under the 840B name."""
    shutil.copytree(sample("snli-infersent"), root / "snli_1.0/SNLI", copy_function=shutil.copyfile)
    shutil.copytree(sample("sent140-leaf"), root / "sent140", copy_function=shutil.copyfile)
    with zipfile.ZipFile(sample("glove.6B.zip")) as archive:
        vectors = b"".join(archive.read("glove.6B.50d.txt").splitlines(keepends=True)[:3000])
    for folder in root / "snli_1.0", root / "snli_1.0/SNLI", root / "sent140":
        folder.chmod(0o755)
    (root / "snli_1.0/GloVe").mkdir()
    for folder in "snli_1.0/GloVe", "sent140":
        (root / folder / GLOVE).write_bytes(vectors)
    return root


def lay_out_idx(root, name, source):
    """Write IDX files as torchvision leaves them: each one both gzipped and unpacked."""
    (raw := root / name / "raw").mkdir(parents=True)
    for packed in source.glob("*.gz"):
        shutil.copyfile(packed, raw / packed.name)
        (raw / packed.stem).write_bytes(gzip.decompress(packed.read_bytes()))
    return root


def lay_out_cifar(root, *archives):
    for name in archives:
        with tarfile.open(sample(name)) as archive:
            archive.extractall(root, filter="data")
    return root
