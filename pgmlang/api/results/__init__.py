"""What `infer`, `map` and `sample` return."""

from pgmlang.api.results.assignments import Best, Ranking, Samples
from pgmlang.api.results.base import Result
from pgmlang.api.results.beliefs import Beliefs

__all__ = ["Beliefs", "Best", "Ranking", "Result", "Samples"]
