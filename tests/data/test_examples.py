import runpy

from tests.samples import ROOT


def run(name, fed, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", [name, str(fed.split.path)])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return capsys.readouterr().out.splitlines()


def test_translation_shows_a_pair_and_learns(corpus, monkeypatch, capsys):
    source, target, first, *_, last = run("translation.py", corpus("multi30k"), monkeypatch, capsys)
    assert all("<s>" in line and line.endswith("</s>") for line in (source, target))
    assert float(last.split()[-1]) < 0.7 * float(first.split()[-1])


def test_meta_learning_helps_new_clients(corpus, monkeypatch, capsys):
    lines = run("meta_learning.py", corpus("trec", clients=20), monkeypatch, capsys)
    before, after = (float(line.split()[-1]) for line in lines)
    assert after > before + 0.2
