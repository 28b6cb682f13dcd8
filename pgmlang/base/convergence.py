"""Tells the user that an answer or a fit did not converge."""

from __future__ import annotations

import logging

log = logging.getLogger("pgmlang")


def warn_unconverged(
    method: str, where: str = "", advice: str = "allow it more iterations, or use another method"
) -> None:
    """Logs a warning. A front end that says so itself can drop the record by its attribute `unconverged`."""
    log.warning("'%s' did not converge%s; %s", method, where, advice, extra={"unconverged": True})
