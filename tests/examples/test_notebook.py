"""The example notebook, in a real kernel."""

import shutil

import nbformat
from nbclient import NotebookClient

from support.manifests import ROOT


def test_it_goes_from_a_dataframe_to_a_published_models_predictions(tmp_path, example_model):
    shutil.copy(ROOT / "examples/tickets.csv", tmp_path)
    notebook = nbformat.read(ROOT / "examples/notebook.ipynb", as_version=4)
    last = "print(len(answers), (answers.prediction == answers.Team).sum())"
    notebook.cells.append(nbformat.v4.new_code_cell(last))
    updates = []

    class Watching(NotebookClient):
        def process_message(self, message, *arguments):
            if message["msg_type"] == "update_display_data":
                updates.append(message["content"]["data"]["text/plain"])
            return super().process_message(message, *arguments)

    Watching(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    print(*(cell.get("outputs") for cell in notebook.cells), sep="\n")
    rows, right = map(int, notebook.cells[-1].outputs[0].text.split())
    assert rows == 8
    assert right >= 6
    assert (tmp_path / "published/router/adapter_model.safetensors").is_file()
    for stage in ("router: searching", "router: scoring", "routes: generating"):
        assert any(stage in each for each in updates)
