"""The claims of a response, apart from its greetings, questions, offers and refusals."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from evalnest.providers.local import records
from evalnest.providers.local.values import ValueKind, values
from evalnest.providers.local.words import lines, sentences, tokens

_MARKER = re.compile(r"\s*(?:(?P<heading>#{1,6})|[-*+•>]|\d{1,3}[.)])\s+")
_MARKUP = re.compile(
    r"\*{2,}|(?<!\w)\*(?=\w)|(?<=\w)\*(?!\w)|`"  # emphasis
    r"|\[\^?\d{1,3}(?:, ?\d{1,3})*\]|【[^【】]*】"  # citations
    r"|\[(?=[^][]*\]\()|\]\([^()\s]*\)"  # the brackets and address of a link
)
_OPENING = re.compile(
    r"""(?:(?:hi|hello|hey|sure|certainly|of\ course|absolutely|ok(?:ay)?|alright|great|perfect|oh|well|now
    |unfortunately|however|thanks|thank\ you|sorry|i(?:'m|\ am)\ sorry|i\ apologi[sz]e|good\ news)
    \s*[,!:]\s*(?:but\ )?
    |(?:please\ )?(?:note|be\ (?:aware|advised)|remember|(?:keep|bear)\ in\ mind)\ that[ ]
    |i(?:'m|\ am)\ afraid\ (?:that\ )?
    |i\ can\ (?:confirm|see|tell\ you)\ (?:that\ )?
    |(?:according\ to|based\ on)\ the\ (?:provided\ )?(?:context|documents?|information|sources?)
    (?:\ provided)?,\ )+""",
    re.VERBOSE | re.IGNORECASE,
)
_COURTESY = re.compile(
    r"""(?:hi|hello|hey|dear|good\ (?:morning|afternoon|evening))(?:\ \w+){0,2}\W*$
    |(?:sure|certainly|of\ course|absolutely|ok(?:ay)?|alright|great|perfect|understood|got\ it|no\ problem
        |(?:good)?bye|welcome|sorry|(?:best|kind)\ regards|take\ care
        |you(?:'re|\ are)\ (?:\w+ly\ )?right
        |(?:(?:that|this)(?:'s|\ is|\ sounds)\ |what\ )?(?:an?\ )?(?:really\ |very\ )?
            (?:good|great|excellent|fair|interesting)\ (?:point|question|choice|idea|news|to\ hear))\W*$
    |(?:thanks(?!\ to)|thank\ you|you(?:'re|\ are)\ (?:very\ )?welcome|safe\ travels|have\ an?\ |enjoy\ your
        |(?:i\ )?hope\ (?:this|that|you)|(?:i(?:'m|\ am)\ )?(?:glad|happy|here)\ to
        |i(?:'m|\ am)\ (?:\w+\ )?sorry|sorry\ (?:for|about|to)|i\ (?:apologi[sz]e|understand|appreciate)
        |(?:(?:if|to|once|before)\ [^,]{1,150},\ )?
            (?:please|kindly|let\ me|let's|feel\ free|(?:just\ )?(?:one|a)\ moment
            |here(?:'s|\ is|\ are|\ they\ are)\b.*:$|we(?:'ll|\ will)?\ need
            |[\w ]{1,40}\ (?:is|are)\ as\ follows:$
            |i(?:'ll|\ will|(?:'d|\ would)\ (?:need|be|like|love|recommend|suggest)|\ need
                |\ can(?:not|'t)?|\ could(?:n't|\ not)|\ won't
                |(?:'m|\ am|\ was)\ (?:unable|not\ able|not\ sure)|\ (?:don't|do\ not)\ (?:know|have|see)))
        |if\ (?:you|there)\b.{0,200}\b(?:let\ me\ know|feel\ free|hesitate|just\ ask|here\ to\ help)
        |i(?:'ve|\ have)?\ (?:found|retrieved|located)\ (?:the\ details\ of\ )?your(?:\ [a-z]+){1,2}\W*$
        |the\ (?:provided\ )?(?:context|documents?|sources?|text)\ (?:provided\ )?do(?:es)?(?:n't|\ not)
            \ (?:say|mention|contain|specify|provide|include|state)
    )(?!\w(?<!\ \w))""",
    re.VERBOSE | re.IGNORECASE,
)
_SECOND_CLAUSE = re.compile(
    r"(?:[;,] (?:but|and|as|since|so)|;| because| (?:confirm|say|tell you|see|inform you|report) that) ", re.I
)
_SPLICE = re.compile(
    r"""(?:[,:]\ |\ -\ |\ ?[–—]\ ?)
    (?=(?:(?:your|the|our|all)(?:\ [\w#-]+){1,4}|it|they|we|i|you|there|(?-i:[A-Z])\w+)
        (?:'s|'ve|'re|\ (?:is|are|was|were|has|have|had|will|[a-z]{3,}ed))\ )""",
    re.VERBOSE | re.IGNORECASE,
)
_ADVICE = re.compile(
    r"""(?:(?:if|to|once|before)\ [^,]{1,150},\ )?
    (?:please|kindly|feel\ free\ to|i(?:'d|\ would)\ (?:recommend|suggest))
    \ (?!.*\b(?:me|us|ask|reach\ out|contact\w*|provide|confirm|specify|share|clarify|choose|select|review
        |wait|hold|hesitate|apolog\w+|note|again)\b)""",
    re.VERBOSE | re.IGNORECASE,
)
_TELLING_QUESTION = re.compile(
    r"""(?:(?:did|do)\ you\ (?:know|reali[sz]e)\ that|did\ you\ know(?!\ (?:about|of|if|how|wh\w+)\b)
        |(?:are|were)\ you\ aware\ that|have\ you\ heard\ that|isn't\ it\ \w+\ that)\ (.+)\?
    |(.+),\ (?:right|correct|ok(?:ay)?|(?:is|was|does|did|are)n't\ (?:it|he|she|they))\ ?\?""",
    re.VERBOSE | re.IGNORECASE,
)
_HEADLINE = re.compile(
    r"""(?!(?:here|below|what|why|how|when|where|who)\b)
    .+\ (?:(?:is|are|was|were|has|can|will|[a-z]+[^\W_su]s)\ (?!(?:to|of|for|and|in|on|at|about)\b)\w
        |[a-z]{3,}ed$)""",
    re.VERBOSE | re.IGNORECASE,
)
_UNFINISHED = re.compile(r"(?!here\b).+ (?:for|to|with|in|on|by|is|are|not|includes?|contains?):", re.I)
_COMMITMENT = re.compile(r"\b(?:please|i'll|i will|i can) (?!not )", re.IGNORECASE)
_NUMBERED = re.compile(r"^([A-Za-z ]{1,20}) \d(?=: )")
_CLAIM_THEN_QUESTION = re.compile(
    r"((?!(?:if|to|for|when|once|before|after|just|so)\b)(?:[^\s,;]+ ){3,}[^\s,;]+) ?[,;] "
    r"((?:do|does|did|would|will|can|could|shall|should|have|is|are) (?:you|i|we|that)\b.*\?)",
    re.IGNORECASE,
)
_QUESTION = re.compile(r"[?？؟][\W_]{0,6}$")


class Sentence(NamedTuple):
    text: str
    is_claim: bool = True
    subject: str = ""
    """For a line of a list, the line that it stands under, such as `Flight HAT069`."""
    is_code: bool = False
    commits: bool = False
    """Whether it is a promise or an instruction, whose figures matter though it is no claim."""
    is_tentative: bool = False
    """Whether it may be no claim after all, as a heading or advice may. Only a contradiction fails it."""

    @property
    def hypothesis(self) -> str:
        return f"{self.subject}, {self.text}" if self.subject else self.text


def read_response(response: str) -> list[Sentence]:
    """Every sentence of a response in Markdown or JSON, in order."""
    if isinstance(data := records.parse(response), dict | list):
        return list(_of_data(data))
    found: list[Sentence] = []
    for number, part in enumerate(re.split(r"(?m)^[ \t]*```.*$", response)):
        if number % 2 == 0:
            found += _of_markdown(part)
        elif part.strip():
            found.append(Sentence(" ".join(part.split()), is_code=True))
    return found


def _of_data(data: object) -> Iterator[Sentence]:
    for each in records.records(data):
        if isinstance(each, str):
            yield from _of_markdown(each)
        else:
            first, *others = each.statements
            yield Sentence(first)
            yield from (Sentence(other, subject=_subject(first)) for other in others)


def _of_markdown(text: str) -> Iterator[Sentence]:
    parents: list[tuple[int, str]] = []
    lead, lead_depth = "", 0
    for line in _without_tables(lines(text)):
        marker = _MARKER.match(line)
        body = _MARKUP.sub("", line[marker.end() if marker else 0 :]).replace("’", "'").strip()
        is_title = bool(marker and marker["heading"]) or (not marker and line.strip().startswith("**"))
        depth = 2 * (len(line) - len(line.lstrip())) + bool(marker and not marker["heading"])
        while parents and parents[-1][0] >= depth:
            parents.pop()
        subject = next((name for _, name in reversed(parents) if name), "")
        parents.append((depth, _subject(body)))
        if not marker or depth <= lead_depth:
            lead = ""
        if _UNFINISHED.fullmatch(body):
            lead, lead_depth = body.rstrip(":"), depth
        elif lead and ":" not in body and not body.endswith("."):
            body = f"{lead} {body}"  # Under "It is not safe for:", the line "children" says nothing alone.
        is_label = body.endswith(":") or (is_title and ":" not in body and not body.endswith((".", "!")))
        if is_label and len(body.split()) <= 5 and not any(values(body)) and body != text.strip("*# \n"):
            if _HEADLINE.match(body) and not _UNFINISHED.fullmatch(body):
                yield Sentence(body, is_tentative=True)
            continue
        if marker:
            body = _NUMBERED.sub(r"\1", body)  # The 2 of "Flight 2:" only counts the list's lines.
        for sentence in sentences(body):
            yield from _of_sentence(sentence, subject)


def _of_sentence(sentence: str, subject: str) -> Iterator[Sentence]:
    opening = _OPENING.match(sentence)
    text = sentence[opening.end() :] if opening else sentence
    addressed = opening is not None and len(text.split()) == 1 and text.istitle()  # Thank you, Mia.
    if not tokens(text):
        return
    if told := _TELLING_QUESTION.fullmatch(text):
        yield Sentence(told[1] or told[2], subject=subject, is_tentative=True)
    elif told := _CLAIM_THEN_QUESTION.fullmatch(text):
        yield from _of_sentence(told[1], subject)
        yield Sentence(told[2], is_claim=False)
    elif _QUESTION.search(text) or (addressed and sentence.lower().startswith(("h", "thank", "sorry"))):
        yield Sentence(text, is_claim=False)
    elif not _COURTESY.match(text):
        yield Sentence(text, subject=subject)
    else:
        # A courtesy can carry a claim: "I can't cancel it, because the flight has left."
        courtesy, *rest = _SECOND_CLAUSE.split(text, maxsplit=1)
        courtesy, *spliced = _SPLICE.split(courtesy, maxsplit=1)
        if not _COURTESY.match(courtesy):  # The comma only ended a condition: "If so, I will check."
            courtesy, spliced = ", ".join([courtesy, *spliced]), []
        if _ADVICE.match(courtesy):
            yield Sentence(courtesy, is_tentative=True)
        else:
            yield Sentence(courtesy, is_claim=False, commits=bool(_COMMITMENT.search(courtesy)))
        for clause in (*spliced, *rest):
            yield from _of_sentence(clause, subject)


def _subject(line: str) -> str:
    """A short line that names a thing by its id is the subject of the lines under it."""
    named = len(line.split()) <= 10 and any(value.kind is ValueKind.ID for value in values(line))
    return line.rstrip(":.") if named else ""


def _without_tables(given: list[str]) -> Iterator[str]:
    """The lines, with each row of a table as `heading: cell, heading: cell`."""
    headings: list[str] = []
    for line, following in zip(given, [*given[1:], ""], strict=False):
        cells = [cell.strip() for cell in line.strip().strip("|").split("|")]
        if "|" not in line:
            headings = []
            yield line
        elif "|" in following and not following.strip(" |-:"):
            headings = cells
        elif len(cells) == len(headings) and line.strip(" |-:"):
            yield ", ".join(f"{heading}: {cell}" for heading, cell in zip(headings, cells, strict=True))
        else:
            yield line
