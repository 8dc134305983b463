from evalnest.providers.local.grounds import terms
from evalnest.providers.local.model import Inference


class WordModel:
    """Stands in for the network: sure where the premise has every word, and torn where it lacks just one."""

    name = "words"

    def __init__(self, answer=None, limit=2000):
        self.loads, self.pairs, self._answer, self._limit = 0, [], answer, limit

    def load(self):
        self.loads += 1
        return self._infer

    def _infer(self, pairs):
        self.pairs += pairs
        for premise, hypothesis in pairs:
            missing = len({word for word in terms(hypothesis) - terms(premise) if word.isalpha()})
            if len(premise) + len(hypothesis) <= self._limit:
                yield (premise, hypothesis), self._answer or Inference([0.99, 0.3, 0.01][min(missing, 2)], 0)
