"""Corpora as they are laid out, packed and damaged."""

import gzip
import json
import shutil

import pytest

from fedpipe import FedpipeError
from fedpipe.sources.formats import text_file
from tests.text.chain import build, class_names, dialogues, save, sentences, split

POST = "From: a@b.c\nNewsgroups: sci.med\n\nfirst\n\nsecond\n"
TURNS = [{"speaker": "Zoë", "text": "hi there"}, {"speaker": 7, "text": "hi"}]
# For each format: a part's files, keys, and the first text field and classes that they give.
CORPORA = {
    "stream": ({"{}.txt": " a é \n \nb\n"}, {}, ["a é </s>", "</s>", "b </s>"], []),
    "lines": ({"{}.txt": "a é\n\nb\n"}, {}, ["<s> a é </s>", "<s> b </s>"], []),
    "parallel": (
        {"{}.de-en.de": "ja é\n\nnein\n", "{}.de-en.en": "yes\nlost\nno\n", "{}.de-en.fr": "x\n"},
        {"languages": ["en", "de"]},
        ["<s> yes </s>", "<s> no </s>"],
        [],
    ),
    "class_files": ({"{}.pos": "é\n\nb\n", "{}.neg": "c\n"}, {}, ["c", "é", "b"], "neg pos pos"),
    "class_folders": (
        {"{}/sci.med/1": POST, "{}/test/2": "no header\n\nhere\n", "{}/urls.txt": "x"},
        {"remove_headers": True},
        ["first second", "no header here"],
        "sci.med test",
    ),
    "label_lines": ({"{}.txt": "A:x b é\n\n__label__B  c\n"}, {}, ["b é", "c"], "A B"),
    "trees": ({"{}.txt": "(3 (2 é)(4 b))\n\n ( 1 c )\n"}, {}, ["é b", "c"], "3 1"),
    "dialogues": (
        {"{}.jsonl": json.dumps({"turns": TURNS}) + "\n\n"},
        {"marks": "end"},
        ["hi there </s> hi </s>"],
        [],
    ),
}


def write_corpus(folder, files, change=str.encode, suffix=""):
    for part in "train", "valid", "test":
        for name, content in files.items():
            save(folder / (name.format(part) + suffix), change(content))
    save(folder / "README.txt", "About this corpus")
    save(folder / ".DS_Store", b"\0\xff")
    return folder


def write_files(folder, files):
    return [save(folder / name, content) for name, content in files.items()]


@pytest.mark.parametrize("format", CORPORA)
def test_however_it_is_saved_or_packed(tmp_path, format):
    files, keys, texts, labels = CORPORA[format]
    plain = write_corpus(tmp_path / "plain/corpus", files)
    data = build(tmp_path, plain, format, **keys)
    assert list(data.parts) == ["train", "val", "test"]
    assert sentences(data, "val") == texts
    assert class_names(data, "val") == (labels and labels.split())
    data.verify()

    def windows(content):
        return content.replace("\n", "\r\n").removesuffix("\r\n").encode("utf-8-sig")

    archive = shutil.make_archive(tmp_path / "a", "zip", plain.parent)
    sources = [
        write_corpus(tmp_path / "windows", files, windows),
        write_corpus(tmp_path / "gz", files, lambda text: gzip.compress(text.encode()), ".gz"),
        shutil.make_archive(tmp_path / "a", "gztar", plain.parent),
        archive,
        dict.fromkeys(["train", "val", "test"], archive),
    ]
    assert [build(tmp_path, one, format, **keys).digest for one in sources] == [data.digest] * 5


@pytest.mark.parametrize("format", CORPORA)
def test_empty_files_bad_bytes_and_long_lines_are_reported_with_their_line(
    tmp_path, monkeypatch, format
):
    files, keys, *_ = CORPORA[format]
    name, content = next(iter(files.items()))
    name, first = name.format("valid"), content.partition("\n")[0] + "\n"
    folder = write_corpus(tmp_path / "corpus", files)
    monkeypatch.setattr(text_file, "MAX_LINE_BYTES", 200)
    monkeypatch.setattr(text_file, "_BYTES_AT_ONCE", 1)
    for damaged, message in [
        (b"", "line 1: the file is empty"),
        (first.encode() + b"caf\xe9\n", "line 2: not utf-8 text. Set `encoding`"),
        (first + "x" * 201, "line 2: longer than the limit of 200"),
    ]:
        save(folder / name, damaged)
        with pytest.raises(FedpipeError, match=f"{name}, {message}"):
            build(tmp_path, folder, format, **keys)


def test_leaf_shakespeare(tmp_path):
    def leaf(**users):
        rows = {name: {"x": x, "y": ["e"] * len(x)} for name, x in users.items()}
        return json.dumps({"users": list(users), "user_data": rows})

    save(tmp_path / "leaf/train/a.json", leaf(LEAR=["to b", " th"], FOOL=["b"]))
    save(tmp_path / "leaf/test/a.json", leaf(FOOL=["h"]))
    how = {"partition": "natural", "clients": None}
    clients = split(tmp_path / "out", tmp_path / "leaf", "stream", how)
    assert [rows.tolist() for rows in clients.train] == [[2], [0, 1]]
    data = build(tmp_path, tmp_path / "leaf", "stream")
    assert sentences(data, "train", joint="") == ["to be</s>", " the</s>", "be</s>"]
    save(tmp_path / "leaf/test/a.json", leaf(FOOL=["h", [1, 2]]))
    with pytest.raises(FedpipeError, match=r"a.json, user 'FOOL': in sample 2.*`format: leaf`"):
        build(tmp_path, tmp_path / "leaf", "stream")


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        (["rt-polarity.neg", "rt-polarity.pos"], ["neg", "pos"]),
        (["data/spam.txt", "data/not_spam.TXT"], ["not_spam", "spam"]),
        (["very bad reviews.txt", "Good reviews.txt"], ["Good", "very bad"]),
        (["pos/reviews.txt", "neg/reviews.txt"], ["neg", "pos"]),
        (["label_-1.txt", "label_1.txt"], ["-1", "1"]),
        (["train.neg", "train.pos", "test.neg", "test.pos"], ["neg", "pos"]),
        (["neg/train.txt", "neg/test.txt", "pos/train.txt", "pos/test.txt"], ["neg", "pos"]),
        (["sales.txt", "training.txt"], ["sales", "training"]),
        (["stars_10.txt", "stars_2.txt"], ["2", "10"]),
    ],
)
def test_classes_from_file_names(tmp_path, names, classes):
    write_files(tmp_path / "in", dict.fromkeys(names, "a\nb\n"))
    assert build(tmp_path, tmp_path / "in", "class_files").classes == classes


def test_class_folders_named_one_by_one(tmp_path):
    write_files(tmp_path, {"a/1": POST, "a/2": POST, "a/old/3": POST, "b/1": POST, "b/2": ""})
    folders = [tmp_path / "a", tmp_path / "b"]
    data = build(tmp_path, {"train": folders, "test": folders}, "class_folders", bad_rows="drop")
    assert class_names(data, "train") == ["a", "a", "a", "b"]
    assert sentences(data, "train")[0] == " ".join(POST.split())
    assert data.info["dropped"] == {"empty file": 2}


def test_labels_before_a_tab_may_hold_spaces(tmp_path):
    path = save(tmp_path / "t.txt", "Label\tText\nvery good\ta b\nbad\tc\td\n")
    data = build(tmp_path, {"train": path, "test": path}, "label_lines")
    assert class_names(data, "train") == ["very good", "bad"]
    assert (sentences(data, "train"), data.info["dropped"]) == (["a b", "c d"], {"a header": 2})


def test_no_piece_of_a_held_out_tree_is_trained_on(tmp_path):
    path = save(tmp_path / "t.txt", "".join(f"(1 (0 a{n}) (4 b{n}))\n" for n in range(20)))
    whole = build(tmp_path, path, "trees", test_ratio=0.25)
    data = build(tmp_path, path, "trees", test_ratio=0.25, subtrees=True)
    pieces = [piece for row in sentences(whole, "train") for piece in (row, *row.split())]
    assert sentences(data, "train") == pieces
    assert sentences(data, "test") == ["<unk> <unk>"] * 5
    assert data.info["dropped"] == {"a piece of a held-out row": 10}


def test_parallel_lines_end_only_at_line_feeds(tmp_path):
    pair = write_files(tmp_path, {"z": "a\rb\u2028c\nd\n\n\n", "a": "x\ny"})
    data = build(tmp_path, {"train": pair, "test": pair}, "parallel", marks="none")
    assert [sentences(data, "train", k) for k in (0, 1)] == [["a b c", "d"], ["x", "y"]]
    assert (data.task, data.info["dropped"]) == ("translation", {"empty row": 4})


@pytest.mark.parametrize(
    ("record", "keys"),
    [
        (TURNS, {}),
        ({"id": 1, "Messages": [{"role": t["speaker"], "content": t["text"]} for t in TURNS]}, {}),
        (
            {"log": [{"by": t["speaker"], "says": t["text"], "text": "no"} for t in TURNS]},
            {"turns": "log", "speaker": "by", "text": "says"},
        ),
    ],
)
def test_json_dialogues(tmp_path, record, keys):
    path = save(tmp_path / "t.txt", (json.dumps(record) + "\n") * 2)
    data = build(tmp_path, path, "dialogues", fixed_length=3, cut="front", **keys)
    assert dialogues(data, "test") == [[("Zoë", "<s> there </s>"), ("7", "<s> hi </s>")]]


def test_dialogues_keep_their_turns_and_users_through_a_filter(tmp_path):
    rows = {"u": ["a", "b b"], "v": ["c c c c"], "w": ["", "d", "e"]}
    content = "".join(json.dumps({"who": who, "dialog": row}) + "\n" for who, row in rows.items())
    both = dict.fromkeys(["train", "test"], save(tmp_path / "t.jsonl", content))
    data = build(tmp_path, both, "dialogues", user="who", max_length=3, marks="none")
    expected = [[("A", "a"), ("B", "b b")], [("A", "<unk>"), ("B", "d"), ("A", "e")]]
    assert dialogues(data, "train") == expected
    assert [data.user_names[user] for user in data.parts["train"].users] == ["u", "w"]


DE_EN = {"languages": ["de", "en"]}


@pytest.mark.parametrize(
    ("format", "files", "keys", "message"),
    [
        ("parallel", {"t.de": "a\nb\nc\n", "t.en": "a\n"}, DE_EN, r"t.de, line 2.*3 lines.*has 1"),
        ("parallel", {"t.de": "a\n", "t.en": "a\n\nb\n"}, DE_EN, r"t.en, line 2.*3 lines.*has 1"),
        ("parallel", {"t.de": "a\n", "u.en": "a\n"}, DE_EN, "t.de has no partner t.en"),
        ("parallel", {"t.de": "a\n", "t.en": "a\n"}, {}, "set `languages`.*t.de, t.en"),
        ("parallel", {"t.de": "a\n"}, {"languages": "de"}, "two different codes"),
        ("trees", {"t": "(1 a)\n(1 (2 a)\n"}, {}, "t, line 2: it lacks 1 closing"),
        ("trees", {"t": "(1 a))\n"}, {}, r"t, line 1: '\)' at column 6 is outside"),
        ("trees", {"t": "(1 a) (2 b)\n"}, {}, "t, line 1.*outside the tree"),
        ("trees", {"t": "((1 a))\n"}, {}, "t, line 1.*column 1 has no label"),
        ("trees", {"t": "(1 a (2))\n"}, {}, "t, line 1.*column 8 has no word"),
        ("trees", {"t": "(1 " * 501}, {}, "t, line 1.*deeper than the limit of 500"),
        ("trees", {"t": "(S a)"}, {"granularity": "coarse"}, "t, line 1.*0 to 4, not 'S'"),
        ("label_lines", {"t": "A b\nB\n"}, {}, "t, line 2.*a label, a space and a text"),
        ("label_lines", {"t": "__label__a __label__b c"}, {}, "t, line 1.*several labels"),
        ("class_files", {"pos.txt": "a\nb\n"}, {}, "only the class 'pos'"),
        ("class_folders", {"a/1": "x", "a/2": "y"}, {}, "only the class 'a'"),
        ("dialogues", {"t": "a __eou__\nb\n"}, {}, "t, line 2.*no turn ends in __eou__"),
        ("dialogues", {"t": '["a"]\n["b'}, {}, "t, line 2: not JSON"),
        ("dialogues", {"t": '{"log": []}'}, {}, "t, line 1.*Set `turns`.*there: log"),
        ("dialogues", {"t": '{"turns": []}'}, {}, "t, line 1.*one or more turns"),
        ("dialogues", {"t": '[{"role": "a", "text": null}]'}, {}, "t, line 1: `text` must lead"),
        ("stream", {"a.json": "{}", "b.txt": "x"}, {}, "b.txt is plain text.*`files"),
        ("stream", {"a.txt": "x"}, {"files": "*.dat"}, "holds no file that `files` names"),
        ("stream", {"a.txt": "x"}, {"marks": "none"}, "`marks` must be end or both"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_errors_name_the_cause(tmp_path, format, files, keys, message):
    write_files(tmp_path / "in", files)
    with pytest.raises(FedpipeError, match=message):
        build(tmp_path, tmp_path / "in", format, **keys)
