"""Tables in the shapes that the `datasets` library writes, and building them."""

import io
import json

import pyarrow as pa
import pyarrow.parquet as pq

import fedpipe
from tests.sources.files import picture, pixels


def with_classes(columns, **names):
    """Return a table in which the columns of `names` are of the type `ClassLabel`."""
    features = {column: {"_type": "ClassLabel", "names": names[column]} for column in names}
    return pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})})


def parquet(columns, **names):
    pq.write_table(with_classes(columns, **names), out := io.BytesIO())
    return out.getvalue()


def image_cells(count, seed=0):
    return [{"bytes": picture(image), "path": None} for image in pixels(count, 6, 6, seed=seed)]


def built(name="d", datasets=None, results="results", **keys):
    """Build one dataset in the working directory, and return its data."""
    experiment = {"dataset": name, "partition": "iid", "clients": 1}
    config = {"results": results, "datasets": datasets, "experiments": [experiment], **keys}
    return fedpipe.load(fedpipe.build_splits(config)[0]).data


def labels(data):
    """Return the labels' names by part."""
    return {name: [data.classes[y] for y in part.labels] for name, part in data.parts.items()}
