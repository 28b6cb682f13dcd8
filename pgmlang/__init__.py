"""A small, fast language for probabilistic graphical models. Only the names in `__all__` are public."""

from pgmlang.errors import Error, Infeasible
from pgmlang.loading import compile, load
from pgmlang.model import Model
from pgmlang.results import Beliefs, Best, Samples
from pgmlang.viz.picture import Picture

__all__ = ["Beliefs", "Best", "Error", "Infeasible", "Model", "Picture", "Samples", "compile", "load"]
__version__ = "0.2.0"


def load_ipython_extension(shell: object) -> None:
    """What `%load_ext pgmlang` calls."""
    from pgmlang import magic

    magic.register(shell)
