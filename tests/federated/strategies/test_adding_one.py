import json
import shutil

from support.federation import write_idx
from support.processes import ENVIRONMENT, finish, start
from support.tiny import ROOT

STILL = """
from textkiln.federated.strategies.base import Strategy


class Still(Strategy):
    works_from_sums = False

    def server_step(self, name, delta):
        return 0 * delta
"""


def test_a_strategy_is_one_file_and_one_line(tmp_path):
    package = shutil.copytree(ROOT / "src" / "textkiln", tmp_path / "textkiln") / "federated"
    (package / "strategies" / "still.py").write_text(STILL)
    table = "STRATEGIES = {\n"
    settings = (package / "settings.py").read_text()
    (package / "settings.py").write_text(settings.replace(table, table + '"still": "still:Still",'))

    command = ("-m", "textkiln", "federate", "simulate", write_idx(tmp_path / "idx"), "--json")
    command += ("--out", tmp_path / "model", "--strategy", "still", "--rounds", 4, "--sites", 3)
    environment = ENVIRONMENT | {"PYTHONPATH": str(tmp_path)}
    history = json.loads(finish(start(*command, env=environment)))["history"]
    assert history[0]["accuracy"] == history[-1]["accuracy"] < 0.6
    refused = start(*command, "--secure-aggregation", env=environment).communicate()[1]
    assert "as still needs each site's own update" in refused
