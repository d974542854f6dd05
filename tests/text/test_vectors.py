"""Reading files of word vectors."""

import gzip
import os
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedpipe import FedpipeError
from fedpipe.text.vectors import choose_member, read_vectors
from tests.samples import sample
from tests.text.chain import save

CLEAN = "the 0.5 -1 3.8516e-06\ncat 1 2 3\n"


def read(path, words, member=None):
    vectors = read_vectors(choose_member([path], member), words)
    return dict(zip(vectors.words, vectors.table.tolist(), strict=True))


def test_odd_tokens(tmp_path):
    odd = [".\xa0.\xa0.", "at\xa0name@domain.com", "\xa0", "\x85", "\u2028", "\u3000", "\x1c"]
    odd += [". . .", "at name@domain.com", "route 66", "\ufffd" * 334, '"', "#", "nan", "null"]
    odd += ["n/a", "0.065581", "<unk>", ".", "at", "route"]
    rows = [f"{word} {i} 0.5\n".encode() for i, word in enumerate(["the", *odd])]
    rows[3:3] = [b"\xff\xfe 7 7\n", b" 8 8\n", b"  8 8\n"]
    rows.append(("\ufffd" * 334 + " 9 9\n").encode())
    found = read(save(tmp_path / "v.txt", b"".join(rows)), [*odd, "absent"])
    assert found == {word: [i, 0.5] for i, word in enumerate(odd, 1)}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("\n", "\n\v\n \f\n"),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace(" ", "  "),
        "\n \r\n" + CLEAN.replace("\n", "  \r\n"),
        "\ufeff" + CLEAN,
        "\ufeff999 3\r\n" + CLEAN.replace("\n", " \n"),
    ],
)
@pytest.mark.parametrize("block_bytes", [1, 7, 1000])
def test_layouts(tmp_path, monkeypatch, content, block_bytes):
    monkeypatch.setattr("fedpipe.text.vectors._BLOCK_BYTES", block_bytes)
    expected = {"the": [0.5, -1, np.float32(3.8516e-06)], "cat": [1, 2, 3]}
    assert read(save(tmp_path / "v.txt", content), ["cat", "the"]) == expected
    packed = save(tmp_path / "v.vec.gz", gzip.compress(content.encode()))
    assert read(packed, ["cat", "the"]) == expected


@pytest.mark.parametrize(("name", "skip"), [("glove.840B.300d.txt", 0), ("wiki.en.vec", 1)])
def test_real_files_against_numpy(name, skip):
    how = {"delimiter": " ", "comments": None, "skiprows": skip, "encoding": "utf-8"}
    words = np.loadtxt(sample(name), str, usecols=0, **how).tolist()
    table = np.loadtxt(sample(name), np.float32, usecols=range(1, 301), **how)
    assert read(sample(name), words[::-2]) == dict(
        zip(words[::-2], table[::-2].tolist(), strict=True)
    )


def test_members_of_a_zip(tmp_path):
    path = tmp_path / "v.zip"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("v/v.1d.txt", "cat 0.5\n")
        archive.writestr("v/v.3d.txt", CLEAN)
    assert read(path, ["cat"], "v.3d.txt") == {"cat": [1, 2, 3]}
    assert read(path, ["cat"], "v/v.1d.txt") == {"cat": [0.5]}
    with pytest.raises(FedpipeError, match=r"2 files: v/v.1d.txt, v/v.3d.txt.*member:"):
        read(path, ["cat"])
    with pytest.raises(FedpipeError, match=r"unknown `member` 'v.2d.txt'.*v/v.3d.txt"):
        read(path, ["cat"], "v.2d.txt")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "cut 0.1 0.2", "line 3.*2 numbers, not 3"),
        (CLEAN + "cut 0.1 0.2 \n", "line 3.*2 numbers, not 3"),
        (CLEAN + "long 0.1 0.2 0.3 0.4\n", "line 3.*more than 3 numbers"),
        (CLEAN + "long" + " 0.1" * 259, "line 3.*more than 3 numbers"),
        (CLEAN + "dog 0.1 x 0.3\n", "line 3.*not end in 3 numbers"),
        (CLEAN + "dog 0.1 nan 0.3\n", "line 3.*NaN"),
        (CLEAN + "dog 0.1 1e99 0.3\n", "line 3.*too large"),
        ("2 4\n" + CLEAN, "line 2.*header says 4"),
        ("<html>\n", "line 1.*a word and its numbers"),
        ("dog 1 2\rcat 3 4\r", "line 1.*carriage return"),
        ("1 2\rdog 0.1 0.2 \r", "line 1.*carriage return"),
        ("", "no vectors"),
        ("0 300\n", "no vectors"),
        (b"1 3\ndog " + np.float32([1, 2, 3]).tobytes(), "binary"),
        (b"\xba\x16\x4f\x2f\x0c\x00\x00\x00", "binary"),
    ],
)
def test_malformed_files_give_clear_errors(tmp_path, monkeypatch, content, message):
    monkeypatch.setattr("fedpipe.text.vectors._BLOCK_BYTES", 8)
    with pytest.raises(FedpipeError, match=f"v.txt.*{message}"):
        read(save(tmp_path / "v.txt", content), ["dog"])


def test_a_line_past_the_limit_is_refused(tmp_path):
    path = save(tmp_path / "v.txt", CLEAN)
    os.truncate(path, 1 << 30)  # a hole, which takes no disk space
    with pytest.raises(FedpipeError, match=r"v.txt, line 3: longer than the limit of 64 MiB"):
        read(path, ["dog"])


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.sampled_from([b"a", b" ", b" 1", b" .5", b"\n", b"\r", b"\x0b", b"\xff", b"2"])))
def test_random_bytes_raise_only_fedpipe_errors(tmp_path_factory, pieces):
    path = save(tmp_path_factory.getbasetemp() / "fuzz.txt", b"".join(pieces))
    try:
        found = read(path, ["a", "2"])
    except FedpipeError as error:
        assert "fuzz.txt" in str(error)
    else:
        assert all(row and np.isfinite(row).all() for row in found.values())


@pytest.mark.parametrize(
    "content",
    [
        "the, 0.5, -1\n,, 1, 2\n1,000, 3, 4\n",
        "the,0.5,-1\r\n,,1,2\r\n\r\n1,000,3,4",
        ',0,1\nthe,0.5,-1\n",",1,2\n"1,000",3,4\n',
        '"","V1","V2"\n"the",0.5,-1\n",",1,2\n"1,000",3,4\n',
        "the; 0.5; -1;\n,; 1; 2;\n1,000; 3; 4;\n",
        "the\t0.5,-1\n,\t1,2\n1,000\t3,4\n",
    ],
)
def test_commas_between_the_numbers(tmp_path, content):
    found = read(save(tmp_path / "v.txt", content), ["the", ",", "1,000"])
    assert found == {"the": [0.5, -1], ",": [1, 2], "1,000": [3, 4]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("the, 0.5, -1\ncat, 0.5\n", "line 2.*not have 2 numbers"),
        ("the, 0.5, -1\ncat, 0.5, 0.5, 0.5\n", "line 2.*more than 2 numbers"),
        ("the | 0.5 | -1.5\n", "line 1.*other than a space"),
        ("the 0,5 -1,5\n", "line 1.*ends in 0 numbers"),
    ],
)
def test_other_separators_are_not_taken_for_part_of_the_word(tmp_path, content, message):
    with pytest.raises(FedpipeError, match=message):
        read(save(tmp_path / "v.txt", content), ["the"])


@pytest.mark.parametrize(
    "content",
    [
        "\t0\t1\nthe\t0.5\t-1\ncat\t1\t2\n",
        '"V1" "V2"\n"the" 0.5 -1\n"cat" 1 2\n',
        '"the" 0.5 -1\n"cat" 1 2\n',
    ],
)
def test_a_matrix_as_pandas_and_r_write_it(tmp_path, content):
    found = read(save(tmp_path / "v.txt", content), ["the", "cat"])
    assert found == {"the": [0.5, -1], "cat": [1, 2]}
