"""A natural language inference model from Hugging Face, run on the CPU."""

import importlib.util
import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

from evalnest.model import UsageError
from evalnest.model.errors import describe, missing_extra

DEFAULT_MODEL = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"
MAX_TOKENS = 512
BATCH_TOKENS = 1024
"""Larger batches are no quicker on a CPU."""

Pair = tuple[str, str]
"""A premise and a hypothesis."""


class Inference(NamedTuple):
    """The probabilities that a premise entails a hypothesis, and that it contradicts it."""

    entailment: float
    contradiction: float


Infer = Callable[[Sequence[Pair]], Iterator[tuple[Pair, Inference]]]
"""Yields each pair as it is done, in any order. It leaves out a pair that is too long for the model."""


@runtime_checkable
class EntailmentModel(Protocol):
    """What `EntailmentEvaluator` needs of a model."""

    name: str

    def load(self) -> Infer: ...


class TransformersModel:
    """A hub name or a folder. Raises `UsageError` if the packages or the folder are missing."""

    def __init__(self, name: str | os.PathLike[str]) -> None:
        self.name = os.path.expanduser(name)
        if missing := [p for p in ("torch", "transformers", "py3langid") if not importlib.util.find_spec(p)]:
            raise missing_extra(f"the entailment model lacks {missing[0]}, and", "local")
        is_path = not isinstance(name, str) or not name or self.name.startswith((".", os.sep))
        if (is_path or os.path.isdir(self.name)) and not Path(self.name, "config.json").is_file():
            raise UsageError(
                f"{self.name!r} is not a folder with a model's config.json; "
                f"run: hf download {DEFAULT_MODEL} --local-dir {shlex.quote(self.name or 'model')}"
            )

    def load(self) -> Infer:
        """Blocks while it downloads, with the hub's progress bars on standard error."""
        import torch
        from transformers import AutoModelForSequenceClassification, AutoTokenizer

        try:
            # Safetensors hold no code, unlike pickled weights. Half precision is slow on most CPUs.
            network = AutoModelForSequenceClassification.from_pretrained(
                self.name, trust_remote_code=False, use_safetensors=True, dtype=torch.float32
            ).eval()
            tokenizer = AutoTokenizer.from_pretrained(self.name, trust_remote_code=False)
        except (OSError, ValueError) as error:
            cause = describe(error).splitlines()[0]
            fix = "" if os.path.isdir(self.name) else f"; check its name, and run: hf download {self.name}"
            raise UsageError(f"cannot load the model {self.name}{fix} ({cause})") from error
        entailment, contradiction = label_positions(self.name, network.config.id2label)
        limit = min(MAX_TOKENS, tokenizer.model_max_length)

        def infer(pairs: Sequence[Pair]) -> Iterator[tuple[Pair, Inference]]:
            # Text that spells a control token, such as [SEP], stays text.
            encoded = {pair: tokenizer(*pair, split_special_tokens=True, verbose=False) for pair in pairs}
            lengths = {pair: len(each["input_ids"]) for pair, each in encoded.items()}
            for batch in batches({pair: length for pair, length in lengths.items() if length <= limit}):
                inputs = tokenizer.pad([encoded[pair] for pair in batch], return_tensors="pt")
                with torch.inference_mode():
                    rows = network(**inputs).logits.softmax(-1).tolist()
                for pair, row in zip(batch, rows, strict=True):
                    against = 0.0 if contradiction is None else row[contradiction]
                    yield pair, Inference(row[entailment], against)

        return infer


def label_positions(name: str, labels: dict[int, str]) -> tuple[int, int | None]:
    """Where a model's output holds entailment, and contradiction if it does. Models differ in this."""
    positions = {label.casefold(): position for position, label in labels.items()}
    if "entailment" not in positions:
        found = ", ".join(list(labels.values())[:5])
        raise UsageError(
            f"{name} is no entailment model: its labels are {found}; use one like {DEFAULT_MODEL}"
        )
    return positions["entailment"], positions.get("contradiction")


def batches(lengths: dict[Pair, int]) -> Iterator[list[Pair]]:
    """Pairs of similar length together, so that little time goes on padding."""
    batch: list[Pair] = []
    for pair in sorted(lengths, key=lengths.__getitem__):
        length = lengths[pair]
        if batch and (length * (len(batch) + 1) > BATCH_TOKENS or length > 1.25 * lengths[batch[0]] + 8):
            yield batch
            batch = []
        batch.append(pair)
    if batch:
        yield batch
