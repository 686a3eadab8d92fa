from contextlib import closing

from pipeline.control.events import CreateOrg, Org
from pipeline.control.log import ControlLog
from tests.support.deployment import eventually


def test_a_follower_hears_of_each_event_without_asking(deployment):
    with closing(ControlLog(deployment.settings, deployment.store)) as follower:
        assert not follower.seems_current()
        for org in "first", "second":
            follower.sync()
            eventually(follower.seems_current)
            deployment.control.submit(CreateOrg(Org(org)))
            eventually(lambda: not follower.seems_current())
            assert org not in follower.state.orgs
            assert org in follower.sync().orgs
