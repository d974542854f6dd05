"""Brings Tiny-ImageNet's folders into the layout of the `images` format.

train/n01443537/images/1.JPEG
val/images/val_1.JPEG, with its class in val/val_annotations.txt
test/images/test_1.JPEG, whose class is not published
"""

from collections import Counter
from collections.abc import Sequence

from fedpipe.sources.archives.members import Member
from fedpipe.sources.formats.text_file import TextFile

ANNOTATIONS = "val_annotations.txt"

# Image files, each with those of its folders that have not yet been interpreted.
Tree = list[tuple[tuple[str, ...], Member]]


def rearranged(
    tree: Tree, annotations: Sequence[Member], as_test: bool, dropped: Counter[str]
) -> Tree:
    """Return `tree` with the annotated images in class folders, and without the unlabelled ones.

    With `as_test`, the annotated images beside a train folder become the test folder.
    """
    for file in annotations:
        val = tuple(file.name.split("/")[:-1])
        root, present = val[:-1], {folders for folders, _ in tree}
        if (*val, "images") not in present:  # the user has sorted them into class folders
            continue
        rows = (line.split() for line in TextFile(file).lines())
        classes = {row[0]: row[1] for row in rows if len(row) > 1}
        has_train = any(folders[: len(val)] == (*root, "train") for folders in present)
        held_out = (*root, "test") if has_train and as_test else val
        moved: Tree = []
        for folders, member in tree:
            name = member.name.rpartition("/")[2]
            if folders == (*val, "images") and name in classes:
                moved.append(((*held_out, classes[name]), member))
            elif folders in ((*val, "images"), (*root, "test", "images")):
                dropped["no label"] += 1
            else:
                moved.append((folders[:-1] if folders[-1:] == ("images",) else folders, member))
        tree = moved
    return tree
