"""A table's column of images gives the pixels that the same files give in a folder."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from fedpipe.options import parse_options
from fedpipe.sources.formats import FORMATS
from fedpipe.sources.formats.dense.image_decoder import ImageDecoder
from tests.sources.files import picture, pixels, read, refused, save_all, zipped
from tests.sources.hub_tables import parquet


def table(folder, cells):
    content = parquet({"image": cells, "label": ["a"] * len(cells)})
    return save_all(folder, {"t.parquet": content}) / "t.parquet"


def png(lines, width=5):
    """Return a grey PNG of lines that are already filtered."""

    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header = b"IHDR" + struct.pack(">2I5B", width, 7, 8, 0, 0, 0, 0)
    chunks = header, b"IDAT" + zlib.compress(lines), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))


def filtered(kind, seed):
    return png(np.column_stack([np.full(7, kind, np.uint8), pixels(7, 5, seed=seed)]).tobytes())


def turned():
    exif = Image.Exif()
    exif[0x0112] = 3
    return picture(pixels(7, 5), exif=exif)


def with_palette():
    Image.fromarray(pixels(7, 5, 3)).quantize(9).save(out := io.BytesIO(), "PNG")
    return out.getvalue()


PLAIN = [filtered(kind, seed) for seed in range(3) for kind in range(5)]
MIXED = [
    *(picture(pixels(7, 5, bands, seed=seed)) for seed in range(2) for bands in (2, 3, 4)),
    *(turned(), with_palette(), picture(pixels(7, 5), "JPEG"), picture(pixels(7, 5), dpi=(9, 9))),
    picture(pixels(7, 5) % 2, transparency=1),
    picture(pixels(7, 5).astype(np.uint16) * 257),
    picture(pixels(7, 5) > 99),
]
BROKEN = [PLAIN[0][:60], filtered(9, 0), png(bytes(11)), png(bytes(1 << 22)), b"no image"]


@pytest.mark.parametrize(
    ("files", "keys"),
    [
        (PLAIN + BROKEN, {}),
        (PLAIN + MIXED, {}),
        (MIXED + PLAIN, {"channels": 1}),
        (PLAIN, {"size": 4, "channels": 3}),
        ([*PLAIN, picture(pixels(9, 9))], {}),
    ],
)
def test_the_pixels_are_those_of_the_images_format(tmp_path, files, keys):
    save_all(tmp_path, {f"pets/a/{i:02}.png": content for i, content in enumerate(files)})
    cells = [{"bytes": content, "path": "elsewhere.png"} for content in files]
    expected = read(tmp_path / "pets", "images", **keys)
    assert read(table(tmp_path, cells), "table", image="image", **keys) == expected


def test_plain_pngs_are_not_opened_one_by_one(tmp_path, monkeypatch):
    monkeypatch.delattr(ImageDecoder, "decode")
    images = pixels(1500, 7, 5, 3)
    rows, _ = read(table(tmp_path, list(map(picture, images))), "table", image="image")
    assert [row[3] for row in rows] == images.transpose(0, 3, 1, 2).tolist()


@pytest.mark.parametrize("packed", [False, True])
def test_paths_start_at_the_tables_folder(tmp_path, packed):
    images = pixels(3, 1, 4, 4)
    listed = "file,label\nimg/0.png,a\nimg\\1.png,b\n../2.png,c\nimg/gone.png,d\n,e\n"
    names = "set/img/0.png", "set/img/1.png", "2.png"
    files = {name: picture(image[0]) for name, image in zip(names, images, strict=True)}
    files["set/labels.csv"] = listed.encode()
    save_all(tmp_path, {"all.zip": zipped(files)} if packed else files)
    rows, dropped = read(tmp_path, "table", image="file")
    assert [(row[1], row[3]) for row in rows] == list(zip("abc", images.tolist(), strict=True))
    assert dropped == {"image file not found": 1, "no image": 1}


def test_an_encoder_gets_the_files_of_the_kept_rows(tmp_path):
    save_all(tmp_path, {"1.png": PLAIN[1]})
    cells = [{"bytes": PLAIN[0]}, None, {"bytes": BROKEN[0]}, {"bytes": None, "path": "1.png"}]
    options = parse_options(FORMATS["table"].options, {"image": "image"})
    [block] = FORMATS["table"].read({"train": [table(tmp_path, cells)]}, options).blocks
    with block.files[1].open() as stream:
        assert [block.files[0], stream.read()] == PLAIN[:2]


def test_a_column_of_another_kind(tmp_path):
    refused(table(tmp_path, [[1, 2]]), "table", "neither an image file nor", image="image")
    refused(table(tmp_path, [{"bytes": PLAIN[0]}]), "table", "set `image: image`", features="*")
