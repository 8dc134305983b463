import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

import evalnest
from evalnest import Case, metrics
from evalnest.providers import ToolAgent
from evalnest.testing import LoopbackServer


def _example(name):
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py")))


@pytest.fixture(scope="session")
def travel():
    """The travel agent of the example: its tools, its script and a builder for each framework."""
    return _example("frameworks")


@pytest.fixture
def local_model_example():
    return _example("local_model_agent")


@pytest.fixture(params=["maf", "openai-agents", "langgraph", "pydantic-ai", "own"])
def build(request, travel, server):
    """Builds the travel agent, in each framework in turn."""

    def build(tools=(travel.search_flights, travel.book_flight), stream=False):
        if request.param != "own":
            return travel.FRAMEWORKS[request.param](server.url, list(tools), stream=stream)
        return ToolAgent(
            travel.MODEL, tools, instructions=travel.INSTRUCTIONS, base_url=server.url, stream=stream
        )

    build.framework = request.param
    return build


@pytest.fixture
def server(travel):
    with LoopbackServer(travel.scripted_model) as server:
        yield server


@pytest.fixture
def play():
    """Runs an agent on one case, and gives the result."""

    def play(agent, case="Fly me to Oslo", checks=None, **options):
        case = Case(case) if isinstance(case, str) else case
        checks = checks or [metrics.non_empty()]
        (result,) = evalnest.evaluate_sync([case], checks, agent=agent, **options).items
        return result

    return play
