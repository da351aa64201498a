import json
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import Popen
from urllib.request import urlopen

from prometheus_client.parser import text_string_to_metric_families

from support import servers
from support.kubectl import eventually


@dataclass
class Replica:
    process: Popen
    url: str
    log: Path

    def get(self, path):
        with urlopen(f"{self.url}/{path}") as response:
            return response.read().decode()

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        families = text_string_to_metric_families(self.get("metrics"))
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )


@contextmanager
def operator(
    plane, release="tunewright", pod="operator", port=None, every_address=False, **settings
):
    """The real program, with the settings and only the rights that the chart gives it.

    `port` is that of a proxy for the API server. One `pod` gets its Lease back at once.
    """
    token = plane.admin("create", "token", f"{release}-operator", "-n", release).strip()
    [deployment] = plane.admin.all("deployments", "-n", release)
    env = {
        v["name"]: v.get("value", pod)
        for v in deployment["spec"]["template"]["spec"]["containers"][0]["env"]
    }
    env["TUNEWRIGHT_SETTINGS"] = json.dumps(json.loads(env["TUNEWRIGHT_SETTINGS"]) | settings)
    [own_port] = servers.free_ports(1)
    url = f"http://127.0.0.1:{own_port}"
    as_in_the_chart = env["TUNEWRIGHT_HEALTH_ENDPOINT"].replace("8080", str(own_port))
    env |= {
        "KUBECONFIG": str(plane.kubeconfig(pod, token, port)),
        "TUNEWRIGHT_HEALTH_ENDPOINT": as_in_the_chart if every_address else url,
        "PYTHONPATH": ":".join(sys.path),
    }
    log = plane.folder / f"{pod}.log"
    log.write_text("")
    command = [sys.executable, "-m", "tunewright_operator"]
    try:
        with servers.running(command, log, env=env) as process:
            replica = Replica(process, url, log)
            eventually(lambda: replica.get("readyz"), 60)
            yield replica
    finally:
        print(log.read_text()[-20_000:], file=sys.stderr)
