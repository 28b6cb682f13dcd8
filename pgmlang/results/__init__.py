"""What `infer`, `map` and `sample` return."""

from pgmlang.results.assignments import Best, Ranking, Samples
from pgmlang.results.base import Result
from pgmlang.results.beliefs import Beliefs

__all__ = ["Beliefs", "Best", "Ranking", "Result", "Samples"]
