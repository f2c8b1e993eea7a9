"""Tells the tensors that show their buffers from the small views that pin large ones."""

from __future__ import annotations

from _memcreep import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _memcreep.search.census import Census, Holder

# A view pins its base when it shows less than this share of it.
_NARROW = 4
_LEAST_BASE_BYTES = 4096


class Views:
    def __init__(self, census: Census) -> None:
        self._census = census
        # For each holder of narrow views: the bytes that they show, and the sizes of their bases by address.
        self._shown: dict[Holder, int] = {}
        self._bases: dict[Holder, dict[int, int]] = {}

    def claim(self, holder: Holder, address: int, size: int, shown: int, device: str) -> None:
        """Claims the buffer behind a tensor that shows `shown` bytes of it."""
        if size >= max(shown * _NARROW, _LEAST_BASE_BYTES):
            holder = self._census.child(holder, ("link", "base"))
            self._shown[holder] = self._shown.get(holder, 0) + shown
            self._bases.setdefault(holder, {})[address] = size
            holder.objects = len(self._bases[holder])
        native.claim_sized(holder.id, address, size, device)

    def judge(self) -> None:
        """Many narrow views that together cover their bases waste nothing."""
        for holder, shown in self._shown.items():
            if shown * _NARROW <= sum(self._bases[holder].values()):
                holder.role = "view-base"
