"""The dashboard and the alert rules in conf/ against what a server really exports."""

import asyncio
import json
import re
from collections import defaultdict
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

import sheetbend
from sheetbend.observe.metrics import TABLE
from tests.support.programs import free_port
from tests.support.service import fetch

CONF = Path(__file__).parents[4] / "conf"
ALERTS = [rule["expr"] for rule in yaml.safe_load((CONF / "alerts.yml").read_text())["groups"][0]["rules"]]
PANELS = [
    each["expr"] for panel in json.loads((CONF / "grafana.json").read_text())["panels"] for each in panel["targets"]
]


async def test_each_metric_and_label_that_they_use_exists(tmp_path, upstream):
    (tmp_path / "ads").write_text("ads.example.com\n")
    port = free_port()
    config = {
        "listen": [],
        "forward": [{"zone": ".", "upstreams": [upstream.url], "dnssec": False}],
        "local": {"blocklists": [str(tmp_path / "ads")]},
        "admin": {"listen": f"127.0.0.1:{port}"},
    }
    async with sheetbend.Server(config) as server:
        await server.resolve("example.com")
        _, text = await asyncio.to_thread(fetch, port, "/metrics")
    exported = defaultdict(lambda: defaultdict(set))
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            for label, value in {"instance": "", **sample.labels}.items():
                exported[sample.name][label].add(value)
        if not family.samples:  # no session has ended
            labels = TABLE[family.name.removeprefix("sheetbend_")].labels
            exported[f"{family.name}_total"].update({label: set() for label in ("instance", *labels)})
    for expression in ALERTS + PANELS:
        for name, selector in re.findall(r"(sheetbend_\w+)(\{.*?\})?", expression):
            assert name in exported
            for label, values in re.findall(r'(\w+)=~?"([^$]*?)"', selector):
                assert set(values.split("|")) <= exported[name][label], expression
            for labels in re.findall(r" by \((.*?)\)", expression):
                assert set(labels.split(", ")) <= exported[name].keys(), expression
