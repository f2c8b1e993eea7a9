"""Matplotlib."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from _memcreep.search.census import Holder
    from _memcreep.search.probes import Probe
    from _memcreep.search.walk import Walk


def _figure(walk: Walk, value: Any, holder: Holder) -> None:
    holder.role = "figure"


PROBES: dict[tuple[str, str], Probe] = {("matplotlib", "Figure"): _figure, ("matplotlib", "FigureManagerBase"): _figure}
