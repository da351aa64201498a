"""The API server and the command refuse the same manifests, at the same fields."""

import json
import os
import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

from support.kubectl import RefusedError
from support.manifests import GPU_COMPUTE, LOADED_POD, RECIPES, ROOT, manifest
from tunewright.main import app
from tunewright_api.kinds import KINDS
from tunewright_api.manifests import load_documents
from tunewright_operator.trimming import trim

TRAIN = {"train": {"uri": "s3://data/train.jsonl"}}
NF4 = {"name": "a/b", "quantization": "nf4"}
MOUNT = {"name": "ca", "mountPath": "/ca"}
SCORED = {"metrics": ["number"]}


SCORER = {"name": "own", "uri": "s3://a/b.py"}
JUDGE = {"name": "own", "prompt": "{prediction}", "scores": {"yes": 1, "no": -0.5}}
JUDGE["endpoint"] = {"url": "http://judge.serving/v1", "model": "m"}


def judged(more=None, **fields):
    return {"evaluation": {"judges": [JUDGE | fields]} | (more or {})}


PENALTY = {"name": "penalty", "uri": "s3://a/b.py", "weight": -1}
PLAYED = {"objective": "grpo", "environment": {"uri": "s3://a/b.py"}}


def rewarded(*rewards):
    return {"objective": "grpo", "rewards": list(rewards)}


def gated(**gate):
    return {"evaluation": SCORED | {"require": [gate]}}


def with_suites(*suites, **gate):
    entries = [
        {"name": "general", "data": {"uri": "s3://d/g"}, "metrics": ["chrF"]} | s for s in suites
    ]
    return {"evaluation": SCORED | {"suites": entries, "require": [gate] if gate else []}}


GENERAL = {"metric": "chrF", "suite": "general", "maxDrop": 0.02}
SUITE = "spec.evaluation.suites[0]"

# The sections that differ from a valid job; the field to blame; words that both messages hold.
BAD = [
    ({"objective": "grpo"}, "spec.objective", "needs rewards"),
    ({"environment": PLAYED["environment"]}, "spec.objective", "need the objective grpo"),
    (rewarded({"metric": "own"}), "spec.rewards", "neither built in"),
    (rewarded(SCORER, SCORER), "spec.rewards", "the name of another"),
    (rewarded(SCORER | {"name": "chrF"}), "spec.rewards", "or of a metric"),
    (rewarded(PENALTY) | gated(metric="penalty", atLeast=1), "spec.rewards", "is negative"),
    (rewarded(PENALTY) | {"evaluation": {"selectBy": "penalty"}}, "spec.rewards", "is negative"),
    (rewarded({"uri": "s3://a/b.py"}), "spec.rewards[0].name", "needs a name"),
    (gated(metric="reward", atLeast=1), "spec.evaluation.require", "not computed"),
    (
        rewarded(SCORER) | gated(metric="environment", atLeast=1),
        "spec.evaluation.require",
        "not computed",
    ),
    (
        PLAYED | {"evaluation": SCORED | {"selectBy": "number"}},
        "spec.evaluation.selectBy",
        "only a reward can select",
    ),
    ({"publish": {"mlflow": {"name": "a"}}}, "spec.publish.mlflow", "set tracking.mlflow"),
    ({"publish": {"oci": {"ref": "models/support"}}}, "spec.publish.oci.ref", "repository:tag"),
    ({"publish": {"alias": "production"}}, "spec.publish.alias", "set uri"),
    ({"publish": {"uri": "s3://m/a", "alias": "v3"}}, "spec.publish.alias", "reserved"),
    ({"publish": {"uri": "s3://m/a", "alias": "3"}}, "spec.publish.alias", "start with a letter"),
    ({"publish": {"oci": {"ref": "a.io/b:v{version}"}}}, "spec.publish.oci.ref", "only with"),
    (
        {"publish": {"uri": "s3://m/a", "alias": "live", "hub": {"repo": "a/b", "tag": "v1"}}},
        "spec.publish.hub.tag",
        "a tag of its own",
    ),
    ({"publish": {"hub": {"repo": "support"}}}, "spec.publish.hub.repo", "owner/name"),
    (
        {
            "publish": {"mlflow": {"name": "a", "alias": "v3"}},
            "tracking": {"mlflow": {"trackingUri": "http://mlflow"}},
        },
        "spec.publish.mlflow.alias",
        "reserves",
    ),
    ({"evaluation": {}}, "spec.evaluation", "at least one metric"),
    ({"evaluation": SCORED | {"selectBy": "chrF"}}, "spec.evaluation.selectBy", "not computed"),
    (gated(metric="chrF", atLeast=0.5), "spec.evaluation.require", "not computed"),
    (gated(metric="number", maxDrop=1), "spec.evaluation.require[0].maxDrop", "2 points as 0.02"),
    (gated(metric="number", maxDrop=-0.1), "spec.evaluation.require[0].maxDrop", "greater than or"),
    (with_suites(**GENERAL), "spec.evaluation.require", "no suite has that name"),
    (with_suites({"name": "a"}, **GENERAL), "spec.evaluation.require", "no suite has that name"),
    (with_suites({}, **GENERAL | {"metric": "number"}), "spec.evaluation.require", "in its suite"),
    (with_suites({}, metric="chrF", maxDrop=0.1), "spec.evaluation.require", "not computed"),
    (with_suites({}, {}), "spec.evaluation.suites", "the same name"),
    (with_suites({"name": "../a"}), f"{SUITE}.name", "lowercase letters"),
    (with_suites({"metrics": []}), SUITE, "at least one metric"),
    (with_suites({"columns": {"text": "a"}}), f"{SUITE}.columns", "with references"),
    (
        with_suites({"columns": {"prompt": "a"}, "promptTemplate": "{b}"}),
        f"{SUITE}.promptTemplate",
        "remove one",
    ),
    (gated(metric="number"), "spec.evaluation.require[0]", "set atLeast"),
    (gated(metric="number", atLeast=90), "spec.evaluation.require[0].atLeast", "write 90% as 0.9"),
    (
        {"evaluation": {"custom": [{"name": "number", "uri": "s3://a/b.py"}]}},
        "spec.evaluation.custom[0].name",
        "choose another",
    ),
    (
        {"evaluation": SCORED | {"generation": {"choices": ["a"], "stop": ["."]}}},
        "spec.evaluation.generation.stop",
        "remove stop",
    ),
    (judged(prompt="{{prediction}}"), "spec.evaluation.judges[0].prompt", "must see the answer"),
    (judged(scores={"yes": 1, "fine": 1}), "spec.evaluation.judges[0].scores", "different scores"),
    (judged({"judges": [JUDGE, JUDGE]}), "spec.evaluation.judges", "two judges"),
    (judged({"custom": [SCORER]}), "spec.evaluation.judges", "a judge and a scorer"),
    (
        {"evaluation": {"custom": [SCORER | {"endpoint": JUDGE["endpoint"]}]}},
        "spec.evaluation.custom[0].endpoint",
        "only a grader",
    ),
    ({"tracking": {"wandb": {"project": "a/b"}}}, "spec.tracking.wandb.project", "has none of"),
    ({"model": None}, "spec.model", "required"),
    ({"model": {}}, "spec.model", "set name"),
    ({"model": {"name": "a/b", "uri": "s3://m/x"}}, "spec.model.uri", "remove one"),
    ({"model": {"name": "/models/llama"}}, "spec.model.name", "use uri"),
    ({"model": {"uri": "s3://m/x", "revision": "v2"}}, "spec.model.revision", "remove it"),
    ({"model": {"name": "a/b", "from": {"name": "x"}}}, "spec.model.from", "remove one"),
    ({"model": {"from": {"name": "x"}, "revision": "v2"}}, "spec.model.revision", "remove it"),
    ({"model": NF4, "training": {"method": "full"}}, "spec.model.quantization", "method lora"),
    ({"model": NF4, "compute": {"strategy": "fsdp"}}, "spec.compute.strategy", "use ddp"),
    ({"output": {"merge": True}, "training": {"method": "full"}}, "spec.output.merge", "remove"),
    ({"output": {"dtype": "bf16"}}, "spec.output.dtype", "set merge"),
    (
        {"objective": "classification", "output": {"quantization": "int8"}},
        "spec.output.quantization",
        "classification does not support",
    ),
    (
        {
            "objective": "dpo",
            "evaluation": {"require": [{"metric": "preferenceAccuracy", "atLeast": 0.6}]},
            "output": {"quantization": "int8"},
        },
        "spec.output.quantization",
        "measured before quantizing",
    ),
    (
        {"compute": {"gpusPerWorker": 2, "gpusPerModel": 2}},
        "spec.compute.gpusPerModel",
        "only to a BatchInference",
    ),
    ({"compute": {"strategy": "fsdp", "zeroStage": 2}}, "spec.compute.zeroStage", "deepspeed"),
    (
        {"compute": {"offload": {"optimizer": True}}},
        "spec.compute.offload",
        "ddp does not support offload",
    ),
    (
        {"compute": {"strategy": "fsdp", "offload": {"optimizer": True}}},
        "spec.compute.offload",
        "set both",
    ),
    (
        {"compute": {"strategy": "deepspeed", "zeroStage": 2, "offload": {"parameters": True}}},
        "spec.compute.offload",
        "only zeroStage 3",
    ),
    (
        {"tracking": {"mlflow": {"trackingUri": "https://me:secret@host"}}},
        "spec.tracking.mlflow.trackingUri",
        "pod.env",
    ),
    ({"data": {}}, "spec.data.train", "required"),
    ({"data": TRAIN | {"chatTemplate": {}}}, "spec.data.chatTemplate", "set model"),
    (
        {"data": TRAIN | {"chatTemplate": {"model": "a/b", "uri": "s3://a/b.jinja"}}},
        "spec.data.chatTemplate.uri",
        "remove one",
    ),
    (
        {"data": TRAIN | {"mix": [TRAIN["train"] | {"format": "text", "systemPrompt": "Hi"}]}},
        "spec.data.mix[0].systemPrompt",
        "applies only to",
    ),
    ({"data": {"train": {"uri": "ftp://a/b"}}}, "spec.data.train.uri", "write it as s3://"),
    (
        {"data": {"train": {"uri": "./rows.jsonl"}}},
        "spec.data.train.uri",
        "only with `tunewright run`",
    ),
    ({"data": {"train": {"uri": "pvc://a/../b"}}}, "spec.data.train.uri", "cannot contain '..'"),
    (
        {"data": TRAIN | {"evalRows": 5, "evalFraction": 0.1}},
        "spec.data.evalFraction",
        "remove one",
    ),
    ({"data": TRAIN | {"eval": TRAIN["train"], "evalRows": 5}}, "spec.data.evalRows", "remove one"),
    ({"data": TRAIN | {"evalFraction": 1}}, "spec.data.evalFraction", "less than 1"),
    ({"data": TRAIN | {"format": "sharegpt"}}, "spec.data.format", "alpaca"),
    (
        {"data": TRAIN | {"columns": {"prompt": "a", "completion": "a"}}},
        "spec.data.columns.completion",
        "set it as text",
    ),
    (
        {"data": TRAIN | {"promptTemplate": "{a}", "concatenate": True}},
        "spec.data.concatenate",
        "has no prompt",
    ),
    ({"data": TRAIN | {"columns": {}}}, "spec.data.columns", "of one format"),
    ({"data": TRAIN | {"images": {"root": "scans"}}}, "spec.data.images.root", "a plain path"),
    (
        {"data": TRAIN | {"images": {"allowHosts": ["https://cdn.example.com"]}}},
        "spec.data.images.allowHosts[0]",
        "only a host",
    ),
    (
        {"data": TRAIN | {"columns": {"prompt": "q", "text": "t"}}},
        "spec.data.columns",
        "one format",
    ),
    ({"data": {"train": {"uri": "http://a/b.csv"}}}, "spec.data.train.uri", "https://host/file"),
    ({"data": {"train": {"uri": "hf://org/name"}}}, "spec.data.train.uri", "hf://datasets/owner"),
    ({"data": {"train": {"uri": "https://me:pw@a/b"}}}, "spec.data.train.uri", "a password"),
    (
        {"data": {"train": {"uri": "s3://a/b", "split": "x"}}},
        "spec.data.train.split",
        "only to an hf",
    ),
    (
        {"data": {"train": {"uri": "hf://datasets/a/b", "split": "train[:5]"}}},
        "spec.data.train.split",
        "use limit",
    ),
    (
        {"data": {"train": {"uri": "s3://a/b", "csv": {"delimiter": "\\t"}}}},
        "spec.data.train.csv.delimiter",
        "one character",
    ),
    ({"data": TRAIN | {"test": TRAIN["train"], "testRows": 5}}, "spec.data.testRows", "remove one"),
    (
        {"data": TRAIN | {"promptTemplate": "no {{column}}"}},
        "spec.data.promptTemplate",
        "at least one",
    ),
    (
        {"data": TRAIN | {"promptTemplate": "{a} {"}},
        "spec.data.promptTemplate",
        "escape other braces",
    ),
    (
        {"data": TRAIN | {"promptTemplate": "{a}", "columns": {"prompt": "q"}}},
        "spec.data.promptTemplate",
        "remove one",
    ),
    (
        {"data": TRAIN | {"promptTemplate": "{a}", "format": "chat"}},
        "spec.data.promptTemplate",
        "applies only to",
    ),
    (
        {"data": TRAIN | {"systemPrompt": "a", "columns": {"text": "t"}}},
        "spec.data.systemPrompt",
        "applies only to",
    ),
    (
        {"data": TRAIN | {"concatenate": True, "format": "chat"}},
        "spec.data.concatenate",
        "format text",
    ),
    ({"training": {"method": "full", "lora": {"rank": 4}}}, "spec.training.lora", "no adapter"),
    (
        {"data": TRAIN | {"format": "chat", "columns": {"prompt": "q", "completion": "a"}}},
        "spec.data.columns",
        "remove columns or format",
    ),
    ({"training": {"epochs": 1, "maxSteps": 5}}, "spec.training.maxSteps", "remove one"),
    ({"training": {"epochs": 0}}, "spec.training.epochs", "greater than or equal to 1"),
    ({"training": {"epochs": 1.5}}, "spec.training.epochs", "integer"),
    ({"training": {"batchSize": "8"}}, "spec.training.batchSize", "integer"),
    ({"training": {"batchSize": True}}, "spec.training.batchSize", "integer"),
    ({"training": {"learningRate": 0}}, "spec.training.learningRate", "greater than 0"),
    ({"training": {"learningRate": 5}}, "spec.training.learningRate", "less than or equal to 1"),
    ({"training": {"learning_rate": 0.1}}, "spec.training.learning_rate", "unknown field"),
    ({"training": {"maxSteps": 5, "warmupSteps": 5}}, "spec.training.warmupSteps", "smaller than"),
    (
        {"training": {"lora": {"alpha": 8, "alphaRatio": 2}}},
        "spec.training.lora.alphaRatio",
        "remove one",
    ),
    (
        {"training": {"lora": {"targetModules": []}}},
        "spec.training.lora.targetModules",
        "at least 1",
    ),
    ({"compute": {"workers": 0}}, "spec.compute.workers", "greater than or equal to 1"),
    ({"compute": {"gpuType": "A100"}}, "spec.compute.gpuType", "set gpusPerWorker"),
    (
        {"compute": {"gpusPerWorker": 1, "gpuType": "A100 80GB"}},
        "spec.compute.gpuType",
        "letters and digits",
    ),
    ({"compute": {"memory": "16GB"}}, "spec.compute.memory", "such as 16Gi"),
    ({"compute": {"memory": 16}}, "spec.compute.memory", "string"),
    ({"compute": {"cpu": 0}}, "spec.compute.cpu", "above zero"),
    ({"compute": {"cpu": "two"}}, "spec.compute.cpu", "such as 4"),
    ({"compute": {"nodeSelector": {"spot": True}}}, "spec.compute.nodeSelector.spot", "string"),
    (
        {"compute": {"tolerations": [{"operator": "Exists", "value": "x"}]}},
        "spec.compute.tolerations[0].value",
        "remove value",
    ),
    ({"pod": {"serviceAccountName": "My_SA"}}, "spec.pod.serviceAccountName", "lower-case"),
    (
        {"compute": {"tolerations": [{"value": "x"}]}},
        "spec.compute.tolerations[0].key",
        "set the taint's key",
    ),
    ({"compute": {"nodeSelector": {"my pool": "a"}}}, "spec.compute.nodeSelector", "label's key"),
    ({"pod": {"labels": {"a/b/c": "d"}}}, "spec.pod.labels", "label's key"),
    ({"pod": {"volumes": [{"name": "My_CA"}]}}, "spec.pod.volumes[0].name", "lower-case"),
    ({"pod": {"volumes": [{"name": "ca"}] * 2}}, "spec.pod.volumes", "rename one"),
    ({"pod": {"volumeMounts": [MOUNT]}}, "spec.pod.volumeMounts", "add the volume"),
    (
        {"pod": {"volumes": [{"name": "tunewright-tmp"}]}},
        "spec.pod.volumes[0].name",
        "are reserved",
    ),
    (
        {"pod": {"env": [{"name": "A", "value": "", "valueFrom": {}}]}},
        "spec.pod.env[0].valueFrom",
        "remove one",
    ),
    ({"output": {"uri": "configmap://a/b"}}, "spec.output.uri", "write it as s3://"),
    ({"output": {"runId": "../x"}}, "spec.output.runId", "start with a letter"),
    ({"runPolicy": {"retryToken": 2}}, "spec.runPolicy.retryToken", "string"),
    (
        {"runPolicy": {"backoffLimit": -1}},
        "spec.runPolicy.backoffLimit",
        "greater than or equal to 0",
    ),
    ({"name": "x" * 64}, "metadata.name", "shorten it"),
]
RATES = {"learningRate": {"choice": [1e-4, 1e-3]}}
SPACE = "spec.search.space"
BAD_SPACES = [
    ({}, SPACE, "at least one setting"),
    ({"lora.rnak": {"choice": [8]}}, f"{SPACE}.lora.rnak", "unknown field"),
    ({"fromSweep": {"choice": ["a"]}}, f"{SPACE}.fromSweep", "unknown field"),
    ({"lora.rank": {"choice": []}}, f"{SPACE}.lora.rank.choice", "at least 1 item"),
    ({"lora.rank": {"choice": [8, 0]}}, f"{SPACE}.lora.rank.choice[1]", "than or equal to 1"),
    ({"lora.rank": {"choice": [1.5]}}, f"{SPACE}.lora.rank.choice[0]", "integer"),
    ({"scheduler": {"choice": ["step"]}}, f"{SPACE}.scheduler.choice[0]", "cosine"),
    ({"lora.dropout": {}}, f"{SPACE}.lora.dropout", "exactly one of"),
    (
        {"lora.dropout": {"uniform": {"min": 0, "max": 1}}},
        f"{SPACE}.lora.dropout.uniform.max",
        "less than 1",
    ),
    (
        {"batchSize": {"uniform": {"min": 8, "max": 8}}},
        f"{SPACE}.batchSize.uniform.max",
        "range is empty",
    ),
    (
        {"weightDecay": {"logUniform": {"min": 0, "max": 0.1}}},
        f"{SPACE}.weightDecay.logUniform.min",
        "must be above zero",
    ),
    ({"epochs": {"choice": [1]}, "maxSteps": {"choice": [9]}}, SPACE, "remove one"),
]
BAD += [({"search": {"space": space}}, path, words) for space, path, words in BAD_SPACES]
BAD += [
    (
        {
            "search": {
                "algorithm": "grid",
                "space": {"lora.dropout": {"uniform": {"min": 0, "max": 0.1}}},
            }
        },
        SPACE,
        "list the values",
    ),
    (
        {"search": {"space": RATES}, "data": TRAIN | {"evalFraction": 0}},
        "spec.data.evalFraction",
        "ranked by their eval loss",
    ),
    (
        {"search": {"space": {"lora.rank": {"choice": [8]}}}, "training": {"method": "full"}},
        SPACE,
        "remove the lora paths",
    ),
    (
        {"search": {"space": {"method": {"choice": ["lora", "full"]}}}, "model": NF4},
        SPACE,
        "need an adapter",
    ),
]
BETAS = {"search": {"space": {"preference.beta": {"choice": [0.1, 0.3]}}}}
BY_ACCURACY = {"evaluation": {"selectBy": "preferenceAccuracy"}}
DPO, KTO = {"objective": "dpo"}, {"objective": "kto"}
CONTINUED = {"uri": "s3://models/a", "continueAdapter": True}
BY_REWARD = {"objective": "grpo", "rewards": [{"metric": "number"}]}
BAD += [
    ({"training": {"rollout": {}}}, "spec.training.rollout", "grpo or distill"),
    (DPO | {"training": {"grpo": {}}}, "spec.training.grpo", "set objective"),
    (
        BY_REWARD | {"training": {"rollout": {"numGenerations": 1}}},
        "spec.training.rollout.numGenerations",
        "at least 2",
    ),
    (BY_REWARD | {"training": {"lora": {"dropout": 0.1}}}, "spec.training.lora.dropout", "without"),
    (BY_REWARD | {"compute": {"strategy": "deepspeed"}}, "spec.compute.strategy", "ddp or fsdp"),
    (BY_REWARD | {"data": TRAIN | {"lossOn": "all"}}, "spec.data", "answers to prompts"),
    (
        BY_REWARD | {"evaluation": {"metrics": ["number"], "selectBy": "evalLoss"}},
        "spec.evaluation.selectBy",
        "no eval loss",
    ),
    (
        {"search": {"space": {"grpo.beta": {"choice": [0.1]}}}},
        "spec.search.space",
        "objective grpo",
    ),
]
PREFERENCE = "spec.training.preference"
BAD += [
    ({"training": {"preference": {}}}, PREFERENCE, "set objective"),
    (KTO | {"training": {"preference": {"sftWeight": 0}}}, f"{PREFERENCE}.sftWeight", "dpo;"),
    (
        DPO | {"training": {"preference": {"desirableWeight": 2}}},
        f"{PREFERENCE}.desirableWeight",
        "kto;",
    ),
    ({"data": TRAIN | {"columns": {"chosen": "a"}}}, "spec.data.columns.chosen", "set objective"),
    (
        DPO | {"data": TRAIN | {"columns": {"label": "a"}}},
        "spec.data.columns.label",
        "kto or classification;",
    ),
    (
        KTO | {"data": TRAIN | {"columns": {"chosen": "a", "label": "b"}}},
        "spec.data.columns",
        "pair",
    ),
    (DPO | {"data": TRAIN | {"lossOn": "all"}}, "spec.data.lossOn", "remove lossOn"),
    (DPO | {"data": TRAIN | {"concatenate": True}}, "spec.data", "plain text"),
    (KTO | BY_ACCURACY, "spec.evaluation", "dpo or orpo"),
    (gated(metric="preferenceAccuracy", atLeast=0.5), "spec.evaluation", "dpo or orpo"),
    (
        {"model": CONTINUED, "training": {"lora": {}}},
        "spec.model.continueAdapter",
        "keeps its shape",
    ),
    ({"model": CONTINUED, "search": {"space": {"lora.rank": {"choice": [8]}}}}, SPACE, "shape"),
    (
        {"data": TRAIN | {"completionTemplate": "{a}", "columns": {"completion": "b"}}},
        "spec.data.completionTemplate",
        "remove one",
    ),
    ({"data": TRAIN | {"groupBy": "a", "concatenate": True}}, "spec.data.concatenate", "groupBy"),
    ({"data": {"train": {"uri": "tatsu-lab/alpaca"}}}, "spec.data.train.uri", "hf://datasets/"),
    (DPO | BETAS, SPACE, "cannot be compared"),
    (BETAS | {"evaluation": SCORED | {"selectBy": "number"}}, SPACE, "set objective"),
]


@pytest.fixture(scope="module")
def kubectl(plane):
    return plane.admin.in_new_namespace()


@pytest.mark.parametrize(("sections", "path", "words"), BAD, ids=[case[1] for case in BAD])
def test_both_refuse(kubectl, sections, path, words):
    document = manifest(**sections)
    with pytest.raises(RefusedError) as server:
        kubectl.apply(document, "--dry-run=server")
    command = CliRunner().invoke(app, ["render", "-f", "-"], input=json.dumps(document))
    assert command.exit_code == 2
    for message in (str(server.value), command.stderr):
        assert re.search(rf'[ "]{re.escape(path)}[:"]', message), message
        assert words in message.replace("Required", "required")


SCALARS = """
apiVersion: tunewright.dev/v1alpha1
kind: FineTuneJob
metadata: {name: scalars}
spec:
  model: {name: gpt2, revision: 2026-01-02}
  data: {train: {uri: "s3://data/a"}, systemPrompt: 1:30, evalRows: }
  training: {learningRate: 5e-5, batchSize: 8.0, maxSteps: 1_000, seed: 010, weightDecay: 0}
  compute: {activationCheckpointing: y, cpu: 500m}
  output: {uri: "pvc://models"}
"""

WIKI = {"uri": "hf://datasets/Salesforce/wikitext", "config": "wikitext-2-raw-v1"}
GOOD_DATA = [
    TRAIN | {"format": "chat", "columns": {"images": "Scan"}},
    {"train": WIKI, "test": WIKI | {"split": "test"}, "format": "text", "concatenate": True},
    {
        "train": {"uri": "s3://data/**/*.csv", "csv": {"delimiter": "\t", "encoding": "cp1252"}},
        "eval": {"uri": "https://example.com/a.xlsx?raw=1", "sheet": "May"},
        "test": {"uri": "configmap://rows"},
        "systemPrompt": "Answer.",
        "promptTemplate": "{Subject}\n\n{{{Long body}}}",
        "columns": {"completion": "Answer"},
        "lossOn": "all",
    },
]
SHARDED = {
    "model": {"from": {"kind": "FineTuneJob", "name": "first"}},
    "training": {"lora": {"dora": True}, "earlyStopping": {}, "precision": "fp16"},
    "compute": {"strategy": "deepspeed", "offload": {"optimizer": True, "parameters": True}},
    "output": {"uri": "s3://models", "merge": True, "dtype": "fp16"},
    "tracking": {"mlflow": {"trackingUri": "http://mlflow.mlflow:5000"}},
    "runPolicy": {"queue": "research"},
}
GRID = {
    "algorithm": "grid",
    "space": {
        "method": {"choice": ["lora", "full"]},
        "lora.rank": {"uniform": {"min": 8, "max": 32, "step": 8}},
        "lora.targetModules": {"choice": [["q_proj"], ["q_proj", "v_proj"]]},
        "lora.dora": {"choice": [True, False]},
        "weightDecay": {"choice": [0, 0.1]},
    },
    "asha": {"reductionFactor": 2},
}


@pytest.mark.parametrize(
    "text",
    [
        SCALARS,
        *(json.dumps(manifest(f"data-{n}", data=data)) for n, data in enumerate(GOOD_DATA)),
        json.dumps(manifest("sharded", **SHARDED)),
        json.dumps(manifest("qlora", model=NF4)),
        json.dumps(manifest("judged", **judged({"selectBy": "own"}), tracking={"tensorboard": {}})),
        json.dumps(manifest("grid", search=GRID, training={"method": "full", "fromSweep": "a"})),
        json.dumps(manifest("7b.v2", compute=GPU_COMPUTE, pod=LOADED_POD)),
        *(path.read_text() for path in sorted((ROOT / "examples").glob("*.yaml"))),
        *(path.read_text() for path in RECIPES),
        *(Path(path).read_text() for path in os.environ.get("MORE_MANIFESTS", "").split()),
    ],
    ids=lambda text: re.findall(r'name"?: "?([\w.-]+)', text)[0],
)
def test_both_accept_and_read_the_same_spec(kubectl, text):
    stored = load_documents(kubectl("apply", "-f-", "-ojson", "--dry-run=server", stdin=text))
    as_the_operator_reads = [trim(d)["spec"] for d in stored if d["kind"] in KINDS]
    as_the_command_reads = [d["spec"] for d in load_documents(text) if d["kind"] in KINDS]
    assert as_the_operator_reads == as_the_command_reads != []
    assert CliRunner().invoke(app, ["render", "-f", "-"], input=text).exit_code == 0


@pytest.mark.parametrize(
    ("change", "path"),
    [
        ({"model": {"name": "other/model"}}, "spec.model"),
        ({"data": {"evalRows": 3}}, "spec.data"),
        ({"training": {"epochs": 2}}, "spec.training"),
        ({"output": None}, "spec.output"),
    ],
)
def test_what_a_job_computes_cannot_be_edited(kubectl, change, path):
    kubectl.apply(manifest("fixed"))
    with pytest.raises(RefusedError, match=f"{path}: .*use a new metadata.name"):
        kubectl.patch("ftj", "fixed", {"spec": change})


def test_how_a_job_runs_can_be_edited(kubectl):
    kubectl.apply(manifest("open"))
    change = {"compute": GPU_COMPUTE, "pod": LOADED_POD, "runPolicy": {"suspend": True}}
    change["publish"] = {"uri": "s3://models/v3"}
    kubectl.patch("ftj", "open", {"spec": change})
    assert kubectl.get("ftj", "open")["spec"] == manifest(**change)["spec"]


def test_of_an_evaluation_only_the_gates_can_be_edited(kubectl):
    kubectl.apply(manifest("gated", **gated(metric="number", atLeast=1)))
    kubectl.patch("ftj", "gated", {"spec": gated(metric="number", atLeast=0.5)})
    assert kubectl.get("ftj", "gated")["spec"]["evaluation"]["require"][0]["atLeast"] == 0.5
    for change in ({"metrics": ["number", "chrF"]}, {"selectBy": "number"}, None):
        with pytest.raises(RefusedError, match=r"spec\.evaluation.*use a new metadata\.name"):
            kubectl.patch("ftj", "gated", {"spec": {"evaluation": change}})


def test_a_suites_gate_can_be_edited_and_the_suite_cannot(kubectl):
    kubectl.apply(manifest("suited", **with_suites({}, **GENERAL)))
    kubectl.patch("ftj", "suited", {"spec": with_suites({}, **GENERAL | {"maxDrop": 0.1})})
    assert kubectl.get("ftj", "suited")["spec"]["evaluation"]["require"][0]["maxDrop"] == 0.1
    for suite in ({"systemPrompt": "Hi"}, {"generation": {"jsonSchema": {"type": "object"}}}):
        with pytest.raises(RefusedError, match=r"suites cannot be changed"):
            kubectl.patch("ftj", "suited", {"spec": with_suites(suite, **GENERAL)})


def test_kubectl_explains_fields_and_knows_the_category(kubectl):
    kubectl.apply(manifest("listed"))
    assert "over all workers" in kubectl("explain", "finetunejob.spec.training.batchSize")
    kubectl.apply(manifest("listed", search={"space": RATES}))
    assert "ENDED   TRIALS   BEST EVAL LOSS" in kubectl("get", "sweeps")
    with pytest.raises(RefusedError, match=r"spec\.search: .*use a new metadata\.name"):
        kubectl.patch("sweep", "listed", {"spec": {"search": {"trials": 3}}})
    header, *_ = kubectl("get", "tunewright").splitlines()
    assert header.split() == ["NAME", "PHASE", "PROGRESS", "EVAL", "LOSS", "SCORE", "REASON", "AGE"]
