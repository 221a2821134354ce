"""ONNX for the operators whose usual export does not compute what PyTorch does."""

import math
from typing import Any

import torch
from onnxscript import ir
from onnxscript import opset18 as op
from onnxscript.function_libs.torch_lib.ops.nn import aten_scaled_dot_product_attention


def repeated_heads(x: Any, times: int) -> Any:
    if times == 1:
        return x
    spread = op.Expand(op.Unsqueeze(x, [2]), [1, 1, times, 1, 1])
    heads = op.Constant(value_ints=[x.shape[1] * times])
    to = op.Concat(op.Shape(x, end=1), heads, op.Shape(x, start=2), axis=0)
    return op.Reshape(spread, to, allowzero=1)


def attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """A query whose keys are all masked gets zeros. The usual export gives it their mean, or NaN."""
    if attn_mask is None or is_causal or dropout_p or len(query.shape) != 4:
        return aten_scaled_dot_product_attention(
            query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa
        )

    def number(real: float) -> Any:
        return op.Constant(value=ir.tensor(real, dtype=query.dtype))

    if enable_gqa:
        key, value = (repeated_heads(x, query.shape[1] // x.shape[1]) for x in (key, value))
    if attn_mask.dtype == ir.DataType.BOOL:
        attn_mask = op.Where(attn_mask, number(0.0), number(-math.inf))
    if scale is None:
        factor = op.Reciprocal(op.Sqrt(op.CastLike(op.Shape(query, start=-1), query)))
    else:
        factor = op.CastLike(scale, query)
    scores = op.MatMul(op.Mul(query, factor), op.Transpose(key, perm=[0, 1, 3, 2]))
    weights = op.Softmax(op.Add(scores, attn_mask), axis=-1)
    return op.MatMul(op.Where(op.IsNaN(weights), number(0.0), weights), value)


TRANSLATIONS = {torch.ops.aten.scaled_dot_product_attention.default: attention}
