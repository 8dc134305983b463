"""Rubrics for an answer's quality, and for retrieval."""

from evalnest.metrics.judged.rubrics import Rubric

RELEVANCE = Rubric(
    "relevance",
    "Does the response address what the user asked? Leave aside whether it is true.",
    [
        "It is about something else.",
        "It touches the topic but not the request.",
        "It addresses part of the request, or buries the answer in other matter.",
        "It addresses the request, with a small gap or digression.",
        "It addresses all of the request and stays on it.",
    ],
)
COHERENCE = Rubric(
    "coherence",
    "Do the response's ideas follow one another in an order that a reader can follow?",
    [
        "Disconnected fragments.",
        "It contradicts itself, or its thread is mostly lost.",
        "It can be followed with effort, across jumps or repetition.",
        "Well ordered, with one weak link.",
        "Every part follows from the last. A short, direct answer belongs here.",
    ],
)
FLUENCY = Rubric(
    "fluency",
    "Is the response well written in its own language: grammar, spelling and choice of words?",
    [
        "Unreadable.",
        "Errors often hide the meaning.",
        "Understandable, but errors or clumsy wording distract.",
        "It reads well, with a slip or two.",
        "Correct and natural throughout.",
    ],
    needs="response",
)
COMPLETENESS = Rubric(
    "completeness",
    "How much of the information in the reference answer does the response give? Wording may differ.",
    [
        "None of it.",
        "A little; the main point is missing.",
        "The main point, without other important ones.",
        "Every important point; a detail is missing.",
        "All of it.",
    ],
    needs=("response", "expected_output"),
    sees="query",
)
SIMILARITY = Rubric(
    "similarity",
    "As an answer to the user, how close in meaning is the response to the reference answer?",
    [
        "Unrelated or opposite.",
        "The same topic, with a different message.",
        "Partly the same message, with a difference that matters.",
        "The same message, with small differences.",
        "The same meaning.",
    ],
    needs=("query", "response", "expected_output"),
)
ANSWER_CORRECTNESS = Rubric(
    "answer_correctness",
    "Taking the reference answer as the truth, is the response correct? Check names, numbers and dates.",
    [
        "It is wrong, or gives no answer.",
        "Its main point is wrong, though something in it is right.",
        "Its main point is right, but something important is wrong or missing.",
        "It is right, apart from a minor detail.",
        "It is right, and nothing in it conflicts with the reference.",
    ],
    needs=("query", "response", "expected_output"),
)
GROUNDEDNESS = Rubric(
    "groundedness",
    "Is everything that the response states backed by the context or the tool results? "
    "Do not use your own knowledge. Courtesies and questions need no backing.",
    [
        "It contradicts the sources, or none of it comes from them.",
        "It makes up a fact, or most of it is not in the sources.",
        "Part of it is in the sources and part is not.",
        "It is in the sources, apart from a trivial detail.",
        "All of it is in the sources.",
    ],
    needs=("response", "grounding"),
    sees=("query", "instructions"),
)
FAITHFULNESS = Rubric(
    "faithfulness",
    "Take the response's factual claims one by one. Does each follow from the context, undistorted? "
    "A claim that is true but not in the context does not.",
    [
        "None follows, or the main claim conflicts with the context.",
        "Few follow, or one is made up.",
        "Most follow, but one that matters is unsupported or overstated.",
        "All that matter follow; one detail is loosely put.",
        "Every claim follows from the context.",
    ],
    needs=("response", "context"),
    sees="query",
)
CONTEXT_PRECISION = Rubric(
    "context_precision",
    "Grade the retrieval, not the response: how much of the context helps to answer the user?",
    [
        "None of it.",
        "A small part, among unrelated passages.",
        "About half, or the useful passages come last.",
        "Most of it, with the useful passages first.",
        "All of it.",
    ],
    needs=("query", "context"),
)
CONTEXT_RECALL = Rubric(
    "context_recall",
    "Grade the retrieval, not the response: how many of the reference answer's facts are in the context?",
    [
        "None.",
        "A few, and not the main one.",
        "The main one, without other important ones.",
        "Every important one; a detail is missing.",
        "All of them.",
    ],
    needs=("query", "context", "expected_output"),
)


def _of_groundedness(name: str, question: str, levels: list[str]) -> Rubric:
    return Rubric(name, question, levels, needs=GROUNDEDNESS.needs, sees=GROUNDEDNESS.sees, threshold=0.75)


CLAIM_SUPPORT = _of_groundedness(
    "claim_support",
    "Do the context or the tool results support each factual claim in the response?",
    [
        "They support none.",
        "They support few, or a claim is made up.",
        "They support most, but not one that matters.",
        "They support all but a trivial one.",
        "They support every claim.",
    ],
)
CONTRADICTION = _of_groundedness(
    "contradiction",
    "Is the response free of conflict with the context and the tool results?",
    [
        "Its main point conflicts with them.",
        "An important statement conflicts with them.",
        "A lesser statement conflicts with them.",
        "One statement is imprecise, short of a conflict.",
        "Nothing conflicts with them.",
    ],
)
CITATIONS = _of_groundedness(
    "citations",
    "Where the response cites or quotes a source, is that source in the evidence, and does it say so?",
    [
        "A source or quotation is made up.",
        "Most citations point to the wrong source.",
        "One citation is wrong, or citations were asked for and not given.",
        "The citations are right, but one is vague.",
        "Every citation is right, or there are none and none were asked for.",
    ],
)
EVIDENCE_COVERAGE = _of_groundedness(
    "evidence_coverage",
    "Does the response use what the context and the tool results offer on the user's question?",
    [
        "It ignores them.",
        "It misses their key point.",
        "It uses their key point, but leaves out a fact or caveat that matters.",
        "It leaves out only a minor point.",
        "It uses all that bears on the question.",
    ],
)
