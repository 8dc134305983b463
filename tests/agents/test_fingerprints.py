"""A framework's agent is the same agent after it has run, and when it is built again."""

from evalnest import evaluate_sync, metrics
from evalnest.model.fingerprint import fingerprint


def test_using_an_agent_does_not_change_it_but_other_tools_do(build, travel):
    agent = build()

    def used():
        evaluate_sync(["Fly me to Oslo"], [metrics.non_empty()], agent=agent).assert_passed()
        return fingerprint(agent)

    fresh = fingerprint(agent)
    assert fingerprint(build()) == fresh != fingerprint(build([travel.search_flights]))
    # Agent Framework gives an agent a history provider on its first run. A journal records both states.
    expected = used() if build.framework == "maf" else fresh
    assert used() == expected
