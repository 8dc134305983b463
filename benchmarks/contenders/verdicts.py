"""The reply that the peers' custom metrics ask for."""

from pydantic import BaseModel


class Criterion(BaseModel):
    reason: str
    met: bool


class Criteria(BaseModel):
    relevance: Criterion
    coherence: Criterion
    fluency: Criterion
