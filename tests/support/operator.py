import json
import sys
from contextlib import contextmanager
from urllib.request import urlopen

from support import servers
from support.kubectl import eventually


@contextmanager
def operator(plane, **settings):
    """The real program, with the settings and only the rights that the chart gives it."""
    admin = plane.admin
    token = admin("create", "token", "tunewright-operator", "-n", "tunewright").strip()
    [deployment] = admin.all("deployments", "-n", "tunewright")
    env = {
        v["name"]: v["value"]
        for v in deployment["spec"]["template"]["spec"]["containers"][0]["env"]
    }
    env["TUNEWRIGHT_SETTINGS"] = json.dumps(json.loads(env["TUNEWRIGHT_SETTINGS"]) | settings)
    health = f"http://127.0.0.1:{servers.free_ports(1)[0]}/healthz"
    env |= {
        "KUBECONFIG": str(plane.kubeconfig("operator", token)),
        "TUNEWRIGHT_HEALTH_ENDPOINT": health,
    }
    log = plane.folder / "operator.log"
    log.write_text("")
    command = [sys.executable, "-m", "tunewright_operator"]
    try:
        with servers.running(command, log, env=env) as process:
            eventually(lambda: urlopen(health).read(), 60)
            yield process
    finally:
        print(log.read_text())
