"""What Dynamo leaves open in a graph: sizes as symbols, and Python's floats as tensors."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import torch

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def example_of(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, torch.fx.Node) else node


def expression_of(value: Any) -> Any:
    """A SymPy expression, or a plain number as it is."""
    return value.node.expr if isinstance(value, SYMBOLIC) else value


def symbols_in(expression: Any) -> set[Any]:
    return set(getattr(expression, "free_symbols", ()))


def is_size(number: torch.fx.Node, tensors: Sequence[torch.fx.Node]) -> bool:
    """Whether an argument only tells the layout of one of those."""
    examples = [x for x in map(example_of, tensors) if x is not None]
    sizes = {expression_of(size) for x in examples for size in (*x.shape, *x.stride())}
    example = example_of(number)
    return isinstance(example, torch.SymInt) and (not number.users or expression_of(example) in sizes)


def unwrap_floats(graph: torch.fx.GraphModule) -> tuple[torch.fx.GraphModule, list[int]]:
    """A graph that takes as numbers those that Dynamo has wrapped in tensors, and their places."""

    def is_wrapped(node: torch.fx.Node) -> bool:
        is_number = getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False)
        return bool(is_number) and all(user.target == "item" for user in node.users)

    places = [i for i, node in enumerate(graph.graph.find_nodes(op="placeholder")) if is_wrapped(node)]
    if not places:
        return graph, places
    copy = torch.fx.Graph()
    copy.output(copy.graph_copy(graph.graph, {}))
    inputs = copy.find_nodes(op="placeholder")
    for place in places:
        for reader in list(inputs[place].users):
            reader.replace_all_uses_with(inputs[place])
            copy.erase_node(reader)
    return torch.fx.GraphModule(graph, copy), places


class OpenSizes:
    """The symbols in the shapes of a graph's inputs. Dynamo's guards hold for each call."""

    def __init__(self, graph: torch.fx.GraphModule, inputs: Sequence[int]) -> None:
        """`inputs` are the places of the tensors that are no weights."""
        nodes = graph.graph.find_nodes(op="placeholder")
        shapes = {i: [expression_of(size) for size in example_of(nodes[i]).shape] for i in inputs}
        #: For each input, the axes that are open.
        self.axes = [
            [axis for axis, size in enumerate(shape) if symbols_in(size)] for shape in shapes.values()
        ]
        sizes = {
            size: (i, axis)
            for i, shape in shapes.items()
            for axis, size in enumerate(shape)
            if symbols_in(size)
        }
        numbers = {
            i: expression_of(x) for i, x in enumerate(map(example_of, nodes)) if isinstance(x, torch.SymInt)
        }
        #: For each argument that is one of those sizes, the tensor's place and the axis.
        self.sources = {i: sizes[number] for i, number in numbers.items() if number in sizes}
        #: Those, and the numbers that the graph does not read, such as strides.
        self.changing = {*self.sources, *(i for i in numbers if not nodes[i].users)}
        self.symbols = {number: i for i, number in numbers.items() if getattr(number, "is_Symbol", False)}

        results = [example_of(node) for node in graph.graph.output_node().args[0]]
        #: For each tensor among the results: the elements of its storage, its strides and its offset.
        self.layouts = [self.layout_of(y) for y in results if isinstance(y, torch.Tensor)]
        self.others = {i: expression_of(y) for i, y in enumerate(results) if isinstance(y, SYMBOLIC)}
        self.knows_results = not any(y is None for y in results)

    @staticmethod
    def layout_of(y: torch.Tensor) -> tuple[Any, list[Any], Any]:
        size = y.untyped_storage().nbytes() // y.element_size()
        return (
            expression_of(size),
            [expression_of(stride) for stride in y.stride()],
            expression_of(y.storage_offset()),
        )

    @classmethod
    def of(cls, graph: torch.fx.GraphModule, inputs: Sequence[int]) -> Self | None:
        """None if no size is open, or if the arguments do not tell the results' sizes."""
        if any(example_of(node) is None for node in graph.graph.find_nodes(op="placeholder")):
            return None
        self = cls(graph, inputs)
        parts = [
            *self.others.values(),
            *(x for size, strides, offset in self.layouts for x in (size, *strides, offset)),
        ]
        is_known = self.knows_results and all(symbols_in(part) <= self.symbols.keys() for part in parts)
        return self if any(self.axes) and is_known else None

    def evaluator(self, arguments: Sequence[Any]) -> Callable[[Any], Any]:
        """Gives the value that an expression has in a call."""
        values = {symbol: arguments[i] for symbol, i in self.symbols.items()}

        def value_of(expression: Any) -> Any:
            if not hasattr(expression, "subs"):
                return expression
            value = expression.subs(values)
            return bool(value) if value.is_Boolean else int(value) if value.is_Integer else float(value)

        return value_of
