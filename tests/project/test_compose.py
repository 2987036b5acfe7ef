"""compose.yaml gives no way into the shared cache, whose entries are believed."""

import re
from pathlib import Path

import yaml


def test_valkey_needs_a_password_that_has_no_default_and_publishes_no_port():
    services = yaml.safe_load((Path(__file__).parents[2] / "compose.yaml").read_text())["services"]
    command = services["valkey"]["command"]
    password = command[command.index("--requirepass") + 1]
    assert re.fullmatch(r"\$\{\w+:\?.*}", password) and "ports" not in services["valkey"]
    urls = {each.get("environment", {}).get("SHEETBEND_CACHE__SHARED") for each in services.values()} - {None}
    assert urls and all(f":{password}@" in url for url in urls)
