import pytest
from local.models import WordModel

from evalnest import Item, evaluate_sync
from evalnest.providers.local.evaluator import EntailmentEvaluator


@pytest.fixture
def model():
    return WordModel()


@pytest.fixture
def score(model):
    """The score of one response, through a whole run."""

    def run(response, context=None, *, item=None, **settings):
        item = item or Item(response=response, context=context)
        (result,) = evaluate_sync([item], [EntailmentEvaluator(model, **settings)]).items
        return result.scores["local:supported"]

    return run
