import re

import jsonschema
import pytest
import yaml

from fedpipe import FedpipeError
from fedpipe.pipeline.config.check import check_config, with_demo
from fedpipe.pipeline.config.file import read_config_file
from fedpipe.pipeline.planner import plan_jobs
from tests.samples import ROOT
from tools.generate import generated

CONFIGS = sorted((ROOT / "config").glob("*.yaml"))
SCHEMA_FILE = ROOT / "workflow/schemas/config.schema.yaml"
SCHEMA = yaml.safe_load(SCHEMA_FILE.read_text(encoding="utf-8"))
DEMO = ROOT / "config/config.yaml"


def planned(text, stage):
    jobs = plan_jobs(check_config(yaml.safe_load(text)))
    return {path.as_posix(): job for path, job in jobs.items() if job.stage == stage}


def experiment(keys):
    return f"experiments: [{{dataset: MNIST, clients: 4, {keys}}}]"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("experiment: []", ["'experiment'", "Did you mean 'experiments'"]),
        (experiment("heterogenity: 0.5"), ["experiment 1", "Did you mean 'heterogeneity'"]),
        (experiment("heterogeneity: 1.5"), ["`heterogeneity`", "at most 1", "1.5"]),
        (experiment("heterogeneity: '0,5'"), ["`heterogeneity`", "a number", "0,5"]),
        (experiment("val_ratio: 1"), ["`val_ratio`", "below 1"]),
        (experiment("seed: 1.5"), ["`seed`", "whole number"]),
        (experiment("seed: -1"), ["`seed`", "at least 0"]),
        (experiment("seed: []"), ["`seed`", "empty list"]),
        (experiment("partition: dirichlett"), ["`partition`", "dirichlet, "]),
        (experiment("alpha: 0.5"), ["`alpha` applies to none"]),
        (experiment("train: {algorithm: fedavg, prox_mu: 1}"), ["train", "`prox_mu` applies to"]),
        (experiment("train: {round: 3}"), ["train", "Did you mean 'rounds'"]),
        (experiment("train: {learning_rate: 1}"), ["Did you mean 'lr'"]),
        (experiment("train: {optimizer: adam}"), ["Did you mean 'local_opt'"]),
        (experiment("lr: 1"), ["'lr'", "belongs under an experiment's `train`"]),
        (experiment("learning_rate: 1"), ["as `lr`", "`train`"]),
        (experiment("train: {seed: 1}"), ["'seed'", "beside `train`"]),
        (experiment("train: {}") + "\ntarget: 0.8", ["belongs under `report`"]),
        (experiment("train: {}") + "\nreport: {target: 80}", ["`report.target`", "write 0.8"]),
        (experiment("train: {clients_per_round: 5}"), ["`clients_per_round`", "the split has 4"]),
        (experiment("train: {attack: ipm, attackers: 4}"), ["`attackers`", "honest"]),
        (experiment("train: {unseen_clients: 0.1}"), ["`unseen_clients`", "none"]),
        (
            experiment("train: {attack: ipm, attackers: [0, 1], aggregator: trimmed_mean}"),
            ["trimmed_mean", "plain mean", "Set `f`"],
        ),
        (
            "experiments: [{dataset: MNIST, clients: 40000, train: {aggregator: krum}}]",
            ["limit is 10,000", "`clients_per_round`"],
        ),
        (
            "experiments: [{dataset: SNLI, clients: 4, train: {dp_clip: 1, dp_noise: 1}}]",
            ["on SNLI", "`public_statistics: true`", "`no_normalize: true`"],
        ),
        (experiment("train: {lr: .nan}"), ["`lr`", "above 0"]),
        (experiment("train: {}, resources: {gpus: 2, processes: 1}"), ["resources", "`gpus`"]),
        ("experiments: [{dataset: MNIST}]", ["`clients`"]),
        ("experiments: [{clients: 2}]", ["`dataset` is required"]),
        ("experiments: [{dataset: MNSIT, clients: 2}]", ["Did you mean 'MNIST'"]),
        ("experiments: [MNIST]", ["experiment 1", "must be a mapping"]),
        ("datasets: [MNIST]", ["`datasets` must map names"]),
        ("datasets: {mine: {source: a.csv}}", ["mine", "`base` or `format`"]),
        ("datasets: {mine: {format: images}}", ["mine", "`source` is required"]),
        ("datasets: {a: {base: b}, b: {base: a}}", ["circle"]),
        ("datasets: {MNIST: {lowercase: true}}", ["`lowercase` applies to text"]),
        ("datasets: {SNLI: {vectors: glove.6B.60d}}", ["`vectors`", "glove.6B.50d"]),
        ("datasets: {SNLI: {source: a.zip, sha256: abc}}", ["`sha256`", "64"]),
        ("datasets: {report: {base: MNIST}}", ["`report`", "another name"]),
        ("datasets: {../up: {base: MNIST}}", ["a folder's"]),
        ("datasets: {'a;$(b)': {base: MNIST}}", ["a folder's"]),
        ("results: 'a{b}'", ["braces"]),
        ("datasets: {'a{b}': {base: MNIST}}", ["a folder's"]),
        ("datasets: {a-b: {base: MNIST}, a_b: {base: MNIST}, c: {base: AB}}", ["a-b or a_b"]),
    ],
)
def test_a_fault_names_its_key_and_what_is_allowed(text, words):
    with pytest.raises(FedpipeError) as raised:
        check_config(yaml.safe_load(text))
    assert [word for word in words if word not in str(raised.value)] == []


@pytest.mark.parametrize(
    "text",
    [
        "experiments: [{dataset: FashionMNIST, clients: 8.0, heterogeneity: 0.50, seed: [0]}]",
        "experiments: [{dataset: fashion-mnist, clients: '8', heterogeneity: 5e-1}]",
        "Experiments: {Dataset: Fashion_MNIST, Clients: 8, Heterogeneity: [0.5, '0.500']}",
        "datasets:\nmirrors:\nexperiments: {dataset: FashionMNIST, clients: 8, heterogeneity: .5}",
    ],
)
def test_spellings_of_one_setting_are_one_split(text):
    path = "results/FashionMNIST/splits/heterogeneity-0.5_clients-8/seed-0.h5"
    assert list(planned(text, "split")) == [path]


def test_a_key_is_dropped_where_it_does_not_apply_and_equal_combinations_merge():
    runs = planned(experiment("train: {algorithm: [fedavg, fedprox], prox_mu: [0.1, 1]}"), "train")
    names = [path.split("/")[4] for path in runs]
    assert names == ["fedavg", "fedprox_prox-mu-0.1", "fedprox_prox-mu-1"]


@pytest.mark.parametrize(
    ("given", "values"), [("[2, 4]", [[2, 4]]), ("[[2, 4], [3]]", [[2, 4], [3]]), ("2", [[2]])]
)
def test_a_list_of_milestones_is_one_value_and_a_list_of_lists_is_a_sweep(given, values):
    runs = planned(experiment(f"train: {{milestones: {given}}}"), "train")
    assert [job.params["milestones"] for job in runs.values()] == values


def test_different_settings_never_share_a_folder():
    models = "['os:B', 'os:b', 'os.path:c', 'os:path.c']"
    arguments = f"[{{a: 1}}, {{a: '1+b-2'}}, {{a: 1, b: 2}}, {{a: {'x' * 300}}}, {{a: '../..'}}]"
    runs = planned(experiment(f"train: {{model: {models}, model_args: {arguments}}}"), "train")
    names = {path.split("/")[4].casefold() for path in runs}
    assert len(names) == 20
    assert all(re.fullmatch(r"[a-z0-9][\w.+-]{,79}", name) for name in names)


def test_resources_are_no_part_of_a_run():
    plain = planned(experiment("train: {rounds: 3}"), "train")
    large = planned(experiment("train: {rounds: 3}, resources: {gpus: 4}"), "train")
    assert {p: job.params for p, job in plain.items()} == {p: j.params for p, j in large.items()}
    assert next(iter(large.values())).context["processes"] == 4


@pytest.mark.parametrize("order", [1, -1])
def test_a_run_of_two_experiments_gets_the_most_that_either_gives(order):
    plain = {"dataset": "MNIST", "clients": 2, "train": {}, "resources": {"runtime": 600}}
    both = [plain, plain | {"resources": {"gpus": 2}}][::order]
    (job,) = planned(yaml.safe_dump({"experiments": both}), "train").values()
    assert [job.context[key] for key in ("gpus", "processes", "runtime")] == [2, 2, 600]


def test_a_missing_model_is_refused_before_any_job():
    with pytest.raises(FedpipeError, match="`model`: cannot import no_such_module:net"):
        planned(experiment("train: {model: 'no_such_module:net'}"), "train")


def test_millions_of_jobs_are_refused_before_they_are_listed():
    many = list(range(1, 1001))
    with pytest.raises(FedpipeError, match=r"1,000,000,000 jobs or more, and the limit is 100,000"):
        check_config(
            {"experiments": [{"dataset": "MNIST", "clients": many, "seed": many, "min_size": many}]}
        )
    entry = {"dataset": "MNIST", "clients": 2, "seed": many, "train": {"rounds": many}}
    with pytest.raises(FedpipeError, match="the limit is 100,000"):
        check_config({"experiments": [entry]})


def test_nothing_of_the_demo_reaches_a_config_with_experiments():
    own = {"experiments": [{"dataset": "MNIST", "clients": 2}]}
    assert with_demo(own, DEMO) == own
    moved = with_demo({"results": "elsewhere"}, DEMO)
    assert moved == yaml.safe_load(DEMO.read_text()) | {"results": "elsewhere"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_config_is_read_as_editors_save_it(tmp_path, encoding):
    path = tmp_path / "c.yaml"
    path.write_bytes("\r\n# Résumé\r\nresults: résultats\r\n\r\n".encode(encoding))
    assert read_config_file(path) == {"results": "résultats"}


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_config_that_snakemake_cannot_decode_is_refused_by_name(tmp_path, encoding):
    path = tmp_path / "c.yaml"
    path.write_text("results: résultats", encoding=encoding)
    with pytest.raises(FedpipeError, match="not UTF-8"):
        read_config_file(path)


def test_a_repeated_key_is_refused_with_its_line(tmp_path):
    path = tmp_path / "c.yaml"
    path.write_text("experiments:\n  - dataset: MNIST\n    seed: 1\n    seed: 2\n")
    with pytest.raises(FedpipeError, match=r"(?s)`seed` is given twice.*line 4"):
        read_config_file(path)


@pytest.mark.parametrize("typed, read", [("010", 8), ("-0017", -15), ("1:30", 90), ("007", None)])
def test_a_number_that_yaml_would_read_as_another_is_refused(tmp_path, typed, read):
    (path := tmp_path / "c.yaml").write_text(f"name: '010'\nseed: [1, {typed}]")
    if read is None:
        assert read_config_file(path) == {"name": "010", "seed": [1, 7]}
    else:
        with pytest.raises(FedpipeError, match=f"(?s){typed} would be read as {read};.*line 2"):
            read_config_file(path)


@pytest.mark.parametrize(
    ("clean", "typed", "line"),
    [
        ("  rounds", "\trounds", 3),
        ("lr: ", "lr:\t", 4),
        ("lr: ", "lr\uff1a", 4),
        ("results", "```yaml\nresults", 1),
        ("0.1", "[0.1", 4),
    ],
)
def test_a_slip_of_typing_or_pasting_is_shown_with_its_line(tmp_path, clean, typed, line):
    text = "results: a\xa0b\ntrain: # a\ttab\n  rounds: 3\n  lr: 0.1\n"
    (path := tmp_path / "c.yaml").write_text(text, encoding="utf-8")
    assert read_config_file(path) == {"results": "a\xa0b", "train": {"rounds": 3, "lr": 0.1}}
    path.write_text(text.replace(clean, typed), encoding="utf-8")
    with pytest.raises(FedpipeError, match=f"(?s)not valid YAML.*line {line},"):
        read_config_file(path)


def test_a_key_that_would_lose_its_last_zero_is_refused(tmp_path):
    (path := tmp_path / "c.yaml").write_text("label_map: {'345.10': a, 345.1: b, 2.0: c}")
    assert read_config_file(path) == {"label_map": {"345.10": "a", 345.1: "b", 2: "c"}}
    path.write_text("label_map: {345.10: a}")
    with pytest.raises(FedpipeError, match=r"345\.10 would lose its last zero"):
        read_config_file(path)


def aliases(form):
    """Forty levels, each of which names the one before twice."""
    levels = (f"k{n}: &k{n} {form.replace('@', f'*k{n - 1}')}" for n in range(1, 40))
    return "\n".join(["k0: &k0 {a: 1}", *levels])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (aliases("[@, @]"), "the limit, 1,000,000"),
        (aliases("{<<: [@, @]}"), "the limit, 1,000,000"),
        ("a: &a [*a]", "alias inside itself"),
        ("results: 2026-13-01", "not valid YAML"),
    ],
    ids=["lists", "merges", "circle", "date"],
)
def test_yaml_that_cannot_be_expanded_is_refused(tmp_path, text, words):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(FedpipeError, match=words):
        read_config_file(tmp_path / "c.yaml")


def test_aliases_and_merges_are_read(tmp_path):
    (tmp_path / "c.yaml").write_text("experiments: [&one {a: 1, b: 2}, {<<: *one, b: 3}]")
    assert read_config_file(tmp_path / "c.yaml")["experiments"][1] == {"a": 1, "b": 3}


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.name)
def test_each_shipped_config_plans_runs_and_meets_the_published_schema(path):
    assert planned(path.read_text(), "train")
    jsonschema.validate(yaml.safe_load(path.read_text()), SCHEMA)


def test_the_shipped_configs_lead_an_editor_to_the_schema():
    # The starter is only ever edited as a copy, from which no relative path leads there.
    for path in (path for path in CONFIGS if path.stem != "starter"):
        line = path.read_text(encoding="utf-8").splitlines()[0]
        named = line.removeprefix("# yaml-language-server: $schema=")
        assert (path.parent / named).resolve() == SCHEMA_FILE.resolve(), path.name


@pytest.mark.parametrize(
    "keys",
    ["heterogenity: 0", "heterogeneity: 2", "train: {lr: fast}", "train: [{rounds: [1, 0]}]"],
)
def test_the_published_schema_refuses_faults(keys):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(experiment(keys)), SCHEMA)


def test_the_schema_and_the_reference_of_keys_are_current():
    for path, text in generated().items():
        assert path.read_text(encoding="utf-8") == text, "run `python -m tools.generate`"


def test_a_misspelt_class_is_refused_while_planning(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ours.py").write_text("from fractions import *\nclass Distil: pass\n")
    with pytest.raises(FedpipeError, match=r"`algorithm`: .*Distill.* Did you mean ours:Distil"):
        check_config(yaml.safe_load(experiment("train: {algorithm: 'ours:Distill'}")))
    assert planned(experiment("train: {algorithm: 'ours:Fraction'}"), "train")


def test_a_target_in_other_units_may_be_above_one():
    data = "datasets: {d: {format: table, source: d.csv, features: x, task: regression}}\n"
    sweep = "experiments: [{dataset: d, clients: 2, train: {}}]\nreport: {target: 80}"
    assert planned(data + sweep, "train")
    loss = "\nreport: {metrics: [test_loss], target: 2}"
    assert planned(experiment("train: {}") + loss, "train")
