"""Writes docs/settings.md and docs/metrics.md from the code: `make docs`."""

from pathlib import Path

from prometheus_client import CollectorRegistry
from prometheus_client.metrics import MetricWrapperBase

from pipeline import metrics
from pipeline.settings import PREFIX, Settings

ROOT = Path(__file__).parents[2]

_TITLES = {"WORKER": "Workers", "API": "The API"}
_NOTICE = "<!-- Written by `make docs`, from {source}. -->"
_SETTINGS = f"""# Settings

{_NOTICE.format(source="pipeline/settings.py")}

Every setting is an environment variable. A command that finds none of `TIDEMARK_KAFKA`, `TIDEMARK_CLICKHOUSE`
and `TIDEMARK_URL` also reads the `env` file of the [local stack](local-stack.md). A wrong value or an unknown
`TIDEMARK_*` name stops it with exit status 2. Percent-encode special characters in a URL's password.

| variable | default | meaning |
| --- | --- | --- |
"""
_METRICS = f"""# Metrics

{_NOTICE.format(source="pipeline/metrics.py")}

Each process serves its own at `/metrics`, without a key, beside the usual `process_*` metrics. No label
names a device, a key or an organisation. Counters restart with their process: for exact totals, read the
`usage` view. [Operations](operations.md) has the alerts and the dashboard.
"""


def settings_page():
    rows = []
    for name, field in Settings.model_fields.items():
        default = "" if field.default is None else f"`{field.default}`"
        if field.default_factory:
            default = "the user's data folder"
        rows.append(f"| `{PREFIX}{name.upper()}` | {default} | {field.description} |\n")
    return _SETTINGS + "".join(rows)


def declared_metrics():
    """By registry: each metric's name as it is served, its type, its labels and its help."""
    declared = [each for each in vars(metrics).values() if isinstance(each, MetricWrapperBase)]
    found = {}
    for title, registry in vars(metrics).items():
        if isinstance(registry, CollectorRegistry):
            served = {family.name for family in registry.collect()}
            found[title] = [
                (
                    family.name + "_total" * (family.type == "counter"),
                    family.type,
                    each._labelnames,
                    family.documentation,
                )
                for each in declared
                for family in each.describe()
                if family.name in served
            ]
    return found


def metrics_page():
    page = _METRICS
    for title, declared in declared_metrics().items():
        page += f"\n## {_TITLES[title]}\n\n"
        page += "| metric | type | labels | meaning |\n| --- | --- | --- | --- |\n"
        for name, kind, labels, meaning in declared:
            page += f"| `{name}` | {kind} | {', '.join(f'`{label}`' for label in labels)} | {meaning} |\n"
    return page


PAGES = {ROOT / "docs/settings.md": settings_page, ROOT / "docs/metrics.md": metrics_page}

if __name__ == "__main__":
    for path, page in PAGES.items():
        path.write_text(page())
