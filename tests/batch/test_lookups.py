"""The store that these tests keep in memory answers as ClickHouse does."""

from collections import Counter

from pipeline.batch.accounts import checkpoint_rows
from pipeline.store.head import HeadWriter
from pipeline.store.lookups import Lookups
from tests.batch.simulation import Simulation
from tests.model import flows, writing
from tests.model.traffic import Traffic


class Both:
    def __init__(self, *stores):
        self._stores, self.answered = stores, Counter()

    def __getattr__(self, name):
        def ask(*arguments):
            answers = [getattr(store, name)(*arguments) for store in self._stores]
            rows = [
                sorted(map(repr, each if isinstance(each, list) else each.to_pylist())) for each in answers
            ]
            assert rows[0] == rows[1], name
            self.answered[name] += len(rows[0])
            return answers[0]

        return ask


def test_both_stores_give_the_same_answers(deployment):
    flow = writing.flow_of([("latest", {"x": "a", "y": "on"}), *flows.DEFAULT_STEPS])
    simulation, traffic, head = (
        Simulation(flows={"default": flow}),
        Traffic(1),
        HeadWriter(deployment.store, 1, [0]),
    )
    simulation.lookups = both = Both(Lookups(deployment.store), simulation.store)
    for turn in range(4):
        simulation.restart()
        simulation.send(traffic.messages(150))
        head.commit([*simulation.commit().rows, checkpoint_rows(simulation.checkpoints)])
        if turn % 2:
            deployment.compact(everything=False)
    simulation.check()
    assert set(+both.answered) == {
        "newest_timestamps",
        "latest_sizes",
        "latest_values",
        "records_at",
        "values_at",
    }
