"""The readers. Those that need a heavy library import it only when they read."""

from fedpipe.sources.formats.corpora.dialogues import DIALOGUES
from fedpipe.sources.formats.corpora.labelled import CLASS_FILES, CLASS_FOLDERS, LABEL_LINES
from fedpipe.sources.formats.corpora.language_model import LINES, STREAM
from fedpipe.sources.formats.corpora.parallel import PARALLEL
from fedpipe.sources.formats.corpora.trees import TREES
from fedpipe.sources.formats.dense.arrays import ARRAYS
from fedpipe.sources.formats.dense.images import IMAGES
from fedpipe.sources.formats.leaf import LEAF
from fedpipe.sources.formats.published.cifar import CIFAR10, CIFAR100
from fedpipe.sources.formats.published.idx import IDX
from fedpipe.sources.formats.published.sent140 import SENT140
from fedpipe.sources.formats.published.snli import SNLI
from fedpipe.sources.formats.table import TABLE
from fedpipe.sources.raw import Format

FORMATS: dict[str, Format] = {
    "idx": IDX,
    "cifar10": CIFAR10,
    "cifar100": CIFAR100,
    "snli": SNLI,
    "sent140": SENT140,
    "images": IMAGES,
    "arrays": ARRAYS,
    "leaf": LEAF,
    "table": TABLE,
    "stream": STREAM,
    "lines": LINES,
    "parallel": PARALLEL,
    "class_files": CLASS_FILES,
    "class_folders": CLASS_FOLDERS,
    "label_lines": LABEL_LINES,
    "trees": TREES,
    "dialogues": DIALOGUES,
}
