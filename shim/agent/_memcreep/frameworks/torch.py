"""PyTorch and TorchMetrics. The probes read host-side records only, and never touch a device."""

from __future__ import annotations

import sys

from _memcreep import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from _memcreep.search.census import Holder
    from _memcreep.search.probes import Probe
    from _memcreep.search.steps import Step
    from _memcreep.search.walk import Walk

COMPILERS = ["/torch/_dynamo/", "/torch/_inductor/", "/torch/_functorch/", "/torch/fx/", "/torch/jit/"]
OPTIMIZERS = [("/torch/autograd/", "backward"), ("/torch/optim/", "step")]
WORKERS = [("/torch/utils/data/", "_worker_loop")]
SWITCHES = ["profile", "_record_memory_history"]
PURPOSES = {("torch", "Optimizer"): "optimizer", ("transformers", "Cache"): "kv-cache"}

# Roughly what a tensor and a graph node take in small native blocks.
_TENSOR_BYTES, _NODE_BYTES = 400, 700
# Asking for a tensor that backward has freed raises, which is slow. After this many in a row, only some are asked.
_PATIENCE = 64
_MEMBER_TABLES = ("_parameters", "_buffers", "_modules")

_guards: list[Any] = []
_saved_names: dict[type, list[str]] = {}
_graphs: dict[int, int] = {}
_freed_in_a_row: dict[int, int] = {}
# By the address of its record: a storage, the address of its memory, and the tensors that were seen to use it.
_storages: dict[int, tuple[Any, int, set[int]]] = {}


def _hear_of_limits() -> None:
    """Asking PyTorch for its limit would change the current device, so the call that sets it is heard."""
    core = native.attributes(sys.modules.get("torch._C")) or {}
    original: Any = core.get("_cuda_setMemoryFraction")

    def set_fraction(*arguments: Any) -> object:
        result = original(*arguments)
        native.enter(lambda given: native.limit_card(given[1], given[0]), arguments)
        return result

    if original:
        core["_cuda_setMemoryFraction"] = set_fraction


def _rank_in_group() -> int | None:
    variables = native.attributes(sys.modules.get("torch.distributed.distributed_c10d")) or {}
    group: Any = (native.attributes(variables.get("_world")) or {}).get("_default_pg")
    # A class of the job's own could run anything.
    is_native = type(group) is variables.get("ProcessGroup")
    return int(group.rank()) if is_native and group.size() > 1 else None


RANKS = [_rank_in_group]
BEFORE_IMPORT = {"torch.cuda.memory": _hear_of_limits}


def _base() -> Any:
    """The native tensor class, whose methods no subclass or mode can redirect once the guard is entered."""
    core = sys.modules["torch._C"]
    if not _guards:
        _guards.append(core.DisableTorchFunction())
        _guards[0].__enter__()
    return getattr(core, "TensorBase", None) or core._TensorBase


def _tensor(walk: Walk, value: Any, holder: Holder) -> None:
    base = _base()
    # A compiler leaves tensors that have no memory. Their sizes may be symbols, and asking for those runs its code.
    if base.layout.__get__(value) is sys.modules["torch"].strided and _untyped(value).device.type == "meta":
        return
    if not holder.sample:
        dtype = str(base.dtype.__get__(value)).rpartition(".")[2]
        holder.describe(list(base.size(value)), dtype, base.device.__get__(value))
    walk.native_bytes += _TENSOR_BYTES
    node = base.grad_fn.__get__(value)
    if node is not None:
        # A graph leads to the weights, which have better names.
        walk.put_off("later", lambda: _graph_or_estimate(walk, node, walk.census.child(holder, ("link", "graph"))))
        native.visit(0)
    elif base.requires_grad.__get__(value):
        walk.offer(base.grad.__get__(value), holder, ("attribute", "grad"))
    _hooks(walk, base._backward_hooks.__get__(value), holder, ("link", "hooks"))
    _storage(walk, value, holder)
    if walk.moment:
        _mark(
            value,
            "parameters" if _is_a(value, "torch.nn.parameter", "Parameter") else "activations" if node else "other",
        )
        _mark(None if node else base.grad.__get__(value), "gradients")
        _count_sharers(walk, value)


def _is_a(value: object, module: str, name: str) -> bool:
    kind: Any = (native.attributes(sys.modules.get(module)) or {}).get(name, ())
    return issubclass(type(value), kind)


def _mark(tensor: Any, purpose: str) -> None:
    if tensor is not None and _base().layout.__get__(tensor) is sys.modules["torch"].strided:
        native.mark_purpose(_address(tensor, _untyped(tensor)), purpose)


def _count_sharers(walk: Walk, tensor: Any) -> set[int]:
    """A storage with more users than the tensors that were met and its own Python object is also native code's."""
    storage, base = _untyped(tensor), _base()
    count = getattr(sys.modules["torch._C"], "_storage_Use_Count", None)
    if count and not _storages:
        walk.at_end.append(lambda: _mark_shared(count))
    users = _storages.setdefault(storage._cdata, (storage, _address(tensor, storage), set()))[2]
    users.update(base._cdata.__get__(it) for it in (tensor, base._base.__get__(tensor)) if it is not None)
    return users


def _mark_shared(count: Any) -> None:
    for key, (_, address, users) in _storages.items():
        if count(key) > len(users) + 1:
            native.mark_shared(address)


def _untyped(tensor: Any) -> Any:
    return (getattr(_base(), "untyped_storage", None) or _base()._storage)(tensor)


def _address(tensor: Any, storage: Any) -> int:
    """`data_ptr()` would first copy a storage that is copied on write, on its device."""
    core = sys.modules["torch._C"]
    return int(core._data_address(tensor) if hasattr(core, "_data_address") else storage.data_ptr())


def _storage(walk: Walk, value: Any, holder: Holder) -> None:
    base = _base()
    native.claim_buffer(holder.id, base._cdata.__get__(value))
    storage = _untyped(value)
    native.claim_buffer(holder.id, storage._cdata)
    shown = base.numel(value) * base.element_size(value)
    walk.views.claim(holder, _address(value, storage), storage.nbytes(), shown, str(base.device.__get__(value)))


def _graph_or_estimate(walk: Walk, start: Any, holder: Holder) -> None:
    """Once many of a holder's graphs have turned out to save nothing, most of the rest count as the average one."""
    count = _graphs[holder.id] = _graphs.get(holder.id, 0) + 1
    if not walk.moment and count > _PATIENCE and count % _PATIENCE and not holder.children:
        nodes = holder.items // (count - 1)
        holder.items += nodes
        walk.native_bytes += nodes * _NODE_BYTES
    else:
        _graph(walk, start, holder)


def _graph(walk: Walk, start: Any, holder: Holder) -> None:
    holder.role, holder.kind = "graph", holder.kind or sys.modules["torch"].Tensor
    context = sys.modules["torch._C"]._FunctionBase
    nodes = []

    def reach(node: Any) -> None:
        # A custom function's context has attributes too, which the walk follows later.
        is_context = issubclass(type(node), context)
        owner = walk.census.child(holder, ("link", "context")) if is_context else holder
        number = native.meet(node, owner.id, not is_context)
        if number:
            nodes.append((number, node))

    reach(start)
    for number, node in nodes:
        native.visit(number)
        holder.items += 1
        walk.native_bytes += _NODE_BYTES
        for following, _ in node.next_functions:
            if following is not None:
                reach(following)
        _saved_tensors(walk, node, holder)
        _leaf(walk, node, holder)


def _leaf(walk: Walk, node: Any, graph: Holder) -> None:
    """A graph keeps each tensor that it is to give a gradient to.

    A parameter is its model's. An inventory comes to graphs last, so one that it meets here has outlived its model.
    """
    leaf = node.variable if type(node).__name__ == "AccumulateGrad" else None
    is_wanted = walk.moment or type(leaf) is sys.modules["torch"].Tensor
    if is_wanted and walk.offer(leaf, graph, ("attribute", "variable")):
        walk.census.child(graph, ("attribute", "variable"))


def _saved_tensors(walk: Walk, node: Any, graph: Holder) -> None:
    kind = type(node)
    if kind not in _saved_names:
        _saved_names[kind] = [name for name in dir(kind) if name.startswith("_raw_saved_")]
    key = id(kind) ^ graph.id
    for name in _saved_names[kind]:
        freed = _freed_in_a_row[key] = _freed_in_a_row.get(key, 0) + 1
        if freed > _PATIENCE and freed % _PATIENCE > 1:
            continue
        try:
            for tensor in _unpack(node, name):
                if issubclass(type(tensor), _base()):
                    _freed_in_a_row[key] = 0
                    saved = walk.census.child(graph, ("link", "saved"))
                    # What a graph saves by itself has no graph. What a hook has packed may lead back to the node.
                    is_cycle = saved.role == "packed" or _base().grad_fn.__get__(tensor) is node
                    saved.role, saved.kind = "packed" if is_cycle else "saved", type(tensor)
                    saved.objects += 1
                    walk.kept.append(tensor)
                    storage = _untyped(tensor)
                    native.claim_sized(saved.id, _address(tensor, storage), storage.nbytes(), str(storage.device))
                    if walk.moment:
                        # That tensor is a copy of the one in the node.
                        _count_sharers(walk, tensor).add(id(tensor))
                        _hide_saved(tensor)
        except (RuntimeError, AttributeError):
            continue


def _hide_saved(tensor: Any) -> None:
    """A graph keeps a saved tensor's Python object alive, which would pass for native code's. A leaf is offered."""
    base = _base()
    for each in (tensor, base._base.__get__(tensor)):
        if each is not None and not (base.requires_grad.__get__(each) and base.is_leaf.__get__(each)):
            native.hide(each)


def _unpack(node: Any, name: str) -> list[Any]:
    raw = getattr(node, name)
    records = raw if isinstance(raw, tuple) else (raw,)
    if all(hasattr(type(record), "data") for record in records):
        return [record.data for record in records]
    # Older versions can only unpack, which runs a checkpointed forward pass again: never on a device.
    if sys.modules["torch.cuda"].is_initialized():
        return []
    saved = getattr(node, name[len("_raw") :])
    # Unpacking gives an output its graph back.
    tensors = saved if isinstance(saved, tuple) else [saved]
    return [_base().detach(tensor) for tensor in tensors if issubclass(type(tensor), _base())]


def _context(walk: Walk, value: Any, holder: Holder) -> None:
    holder.role = "context"


def _module(walk: Walk, value: Any, holder: Holder) -> None:
    """Names members as the user writes them, without the tables that they live in."""
    attributes: Any = native.attributes(value) or {}
    # PyTorch has other classes of this name, without them.
    for table in (attributes[name] for name in _MEMBER_TABLES if name in attributes):
        native.hide(table)
        for name, member in list(dict.items(table)):
            walk.offer(member, holder, ("index", name) if name.isdecimal() else ("attribute", name))
    for buffer in list(dict.values(attributes.get("_buffers", {}))) if walk.moment else ():
        _mark(buffer, "buffers")
    for name, table in list(attributes.items()):
        if name.endswith("_hooks"):
            _hooks(walk, table, holder, ("attribute", name))


def _hooks(walk: Walk, table: Any, holder: Holder, step: Step) -> None:
    if issubclass(type(table), dict) and dict.__len__(table):
        walk.offer(table, holder, step)
        walk.census.child(holder, step).role = "hooks"


def _optimizer(walk: Walk, value: Any, holder: Holder) -> bool:
    """It has the parameters too, under worse names than the model does."""
    walk.put_off("later", lambda: native.offer_attributes(value, holder.id))
    return True


def _is_evaluating(function: str, variables: dict[str, Any]) -> bool | None:
    is_model = function in ("_call_impl", "forward") and _is_a(
        variables.get("self"), "torch.nn.modules.module", "Module"
    )
    return (native.attributes(variables["self"]) or {}).get("training") is False if is_model else None


def _metric(walk: Walk, value: Any, holder: Holder) -> None:
    holder.role = "metric"


EVALUATING = [_is_evaluating]
PROBES: dict[tuple[str, str], Probe] = {
    ("torch", "Module"): _module,
    ("torch", "Optimizer"): _optimizer,
    ("torch", "Tensor"): _tensor,
    ("torch", "_FunctionBase"): _context,
    ("torchmetrics", "Metric"): _metric,
}
