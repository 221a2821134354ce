"""What an export has assumed of its open sizes. ONNX has no place for that, so the model would take other
sizes too, and be wrong on them: an adaptive pool, for one, keeps the window that its example needed."""

import math
from collections.abc import Sequence

import sympy
import torch
from torch.utils._sympy.printers import PythonPrinter


class Guards:
    def __init__(self, program: torch.export.ExportedProgram) -> None:
        nodes = program.graph.find_nodes(op="placeholder")
        shapes = [n.meta["val"].shape for n in nodes if n.name in program.graph_signature.user_inputs]
        sizes = {
            (i, axis): size.node
            for i, shape in enumerate(shapes)
            for axis, size in enumerate(shape)
            if isinstance(size, torch.SymInt)
        }
        #: For each symbol, the input and the axis that it is the size of.
        self.places = {str(size.expr): place for place, size in sizes.items() if size.expr.is_Symbol}
        conditions: list[sympy.Basic] = []
        for known in {size.shape_env for size in sizes.values()}:
            asserts = [one for some in known.deferred_runtime_asserts.values() for one in some]
            conditions += [known.replace(guard.expr) for guard in [*known.guards, *asserts]]
        # The others are about sizes that values decide, which no call can tell ahead.
        texts = {
            PythonPrinter().doprint(condition)
            for condition in conditions
            if set(map(str, condition.free_symbols)) <= self.places.keys()
        }
        self.code = compile(f"all([{', '.join(sorted(texts))}])", "<guards>", "eval")

    def hold_for(self, inputs: Sequence[torch.Tensor]) -> bool:
        sizes = {symbol: inputs[i].shape[axis] for symbol, (i, axis) in self.places.items()}
        try:
            return bool(eval(self.code, {"math": math, "torch": torch, **sizes}))
        except ZeroDivisionError:
            return False
