"""What a reply's finish reason means, for judges and agents alike."""

from typing import Literal

Problem = Literal["cut_off", "filtered", "broken_off"]

# Matched by their start: Gemini adds a category, and gateways pass on each provider's own reason.
_REASONS: dict[Problem, tuple[str, ...]] = {
    "cut_off": ("length", "model_length", "max_tokens", "max_output_tokens", "model_context_window"),
    "filtered": ("content_filter", "refusal", "safety", "recitation", "prohibited", "blocklist", "guardrail"),
    "broken_off": ("error", "abort", "insufficient_system_resource"),
}


def finish_problem(reason: object) -> Problem | None:
    """Why a reply that finished for `reason`, a text or an enum, is not whole. None if it is."""
    name = str(getattr(reason, "value", reason)).lower().replace("-", "_")  # Vercel's AI SDK has hyphens.
    return next((problem for problem, starts in _REASONS.items() if name.startswith(starts)), None)
