import csv
import io
import json
import zipfile
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedpipe import FedpipeError
from tests.samples import sample
from tests.sources.files import leaf, read, save_all, seeded
from tests.text.chain import build

NAMES = {"0": "negative", "1": "positive", "4": "positive"}
TWEETS = [
    ("0", "007", '"so", it; begins'),
    ("4", "7", "£5 café"),
    ("2", "NA", "meh"),
    ("4", "NA", "null"),
]
CLEAN = [("all", NAMES[y], user, text) for y, user, text in TWEETS if y != "2"], {"neutral": 1}


def fields(tweets):
    date = "Mon Apr 06 22:19:45 PDT 2009"
    return [[y, "2193602129", date, "NO_QUERY", user, text] for y, user, text in tweets]


def written(tweets, header=(), **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows([*header, *fields(tweets)])
    return out.getvalue()


def rows_of(data, part):
    rows = data.parts[part]
    return [
        (data.user_names[u], data.classes[y]) for u, y in zip(rows.users, rows.labels, strict=True)
    ]


def test_the_official_zip_against_the_csv_module(tmp_path):
    source = sample("trainingandtestdata.zip")
    with zipfile.ZipFile(source) as archive:
        text = archive.read("training.1600000.processed.noemoticon.csv").decode(errors="replace")
    theirs = [("all", NAMES[row[0]], row[4], row[5]) for row in csv.reader(io.StringIO(text))]
    assert read(source, "sent140")[0] == theirs

    data = build(tmp_path, source, "sent140")
    tweets = Counter(user for _, _, user, _ in theirs)
    kept = Counter((user, label) for _, label, user, _ in theirs if tweets[user] > 1)
    assert Counter(rows_of(data, "train") + rows_of(data, "test")) == kept
    tested = Counter(user for user, _ in rows_of(data, "test"))
    assert tested == {user: max(1, count // 10) for user, count in tweets.items() if count > 1}
    assert kept.total() + sum(data.info["dropped"].values()) == 20_000 + 498
    assert data.info["dropped"]["neutral"] == 139


@pytest.mark.parametrize("name", ["sent140-leaf", "sent140-leaf-integer-labels.json"])
def test_both_of_leaf_s_label_conventions_against_the_json_module(name):
    source = sample(name)
    files = (
        {p: source / f"{p}.json" for p in ("train", "test")} if source.is_dir() else {"all": source}
    )
    theirs = [
        (part, NAMES[str(y)], user, x[4])
        for part, file in files.items()
        for user, data in json.loads(file.read_bytes())["user_data"].items()
        for x, y in zip(data["x"], data["y"], strict=True)
    ]
    ours, dropped = read(source, "sent140")
    assert (len(ours), dropped) == (1871 + 745 if source.is_dir() else 8692, {})
    for our, their in zip(ours, theirs, strict=True):
        assert our == their if their[3].isascii() else our[:3] == their[:3]


@pytest.mark.parametrize("times", [0, 1, 2])
def test_leaf_s_mojibake_is_undone(tmp_path, times):
    text = "£5 café ♥"
    for _ in range(times):
        text = text.encode().decode("latin-1")
    save_all(tmp_path, {"a.json": json.dumps(leaf({"ann": ([["1", "", "", "ann", text]], [1])}))})
    assert read(tmp_path, "sent140")[0] == [("all", "positive", "ann", "£5 café ♥")]


@pytest.mark.parametrize(
    ("content", "keys"),
    [
        (written(TWEETS, quoting=csv.QUOTE_ALL, lineterminator="\n"), {}),
        ("\ufeff" + written(TWEETS, delimiter=";").replace("\r\n", "\r\n;;;;;\r\n"), {}),
        (written(TWEETS, [["Tweets"], ["Target", "ids", "date", "flag", "User", "Text"]]), {}),
        (written(TWEETS, [range(6)], delimiter="\t"), {}),
        ("\n".join(map(",".join, fields(TWEETS))), {}),
        (written(TWEETS).encode("cp1252"), {"encoding": "cp1252"}),
        (written(TWEETS).encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_files_as_people_save_them(tmp_path, content, keys):
    assert read(save_all(tmp_path, {"tweets.csv": content}), "sent140", **keys) == CLEAN


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", written(TWEETS).encode("utf-16-le"), "`encoding`"),
        ("a.csv", written(TWEETS) + "4,17,Mon", "line 5: 3 cells, but the table has 6"),
        ("a.csv", '4,1,Mon,q,ann,a 5" nail\n4,2,Mon', "line 2: 3 cells, but the table has 6"),
        ("a.csv", written([("good", "ann", "hm"), *TWEETS]), "line 1: the label 'good'"),
        ("a.csv", written([*TWEETS, ("3", "ann", "hm")]), "line 5: the label '3'"),
        ("a.json", json.dumps(leaf({"ann": ([[0.5]], [1])})), "user 'ann'.*`format: leaf`"),
    ],
)
def test_errors_name_the_cause(tmp_path, name, content, message):
    with pytest.raises(FedpipeError, match=message):
        read(save_all(tmp_path, {name: content}), "sent140")


TWEET = st.tuples(
    st.sampled_from("04"), st.text("a0_", min_size=1), st.text('a é",;\t\n\x85', max_size=6)
)


@seeded
@given(
    tweets=st.lists(TWEET, min_size=1, max_size=5),
    delimiter=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
)
def test_any_tweets_round_trip(tmp_path_factory, tweets, delimiter, quoting):
    files = {"a.csv": written(tweets, delimiter=delimiter, quoting=quoting)}
    rows = read(save_all(tmp_path_factory.mktemp("tweets"), files), "sent140")
    assert rows == ([("all", NAMES[y], user, text) for y, user, text in tweets], {})
