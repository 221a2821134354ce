"""Small seeded models that carry state, in the forms that exporters give them."""

import numpy as np
import onnx
from onnx import numpy_helper

CACHE = "float[batch, 2, past, 16]"
LONGER = "float[batch, 2, total, 16]"
CROSS = "float[batch, 2, frames, 16]"

ATTEND = """
    {y}_t = Transpose <perm = [0, 1, 3, 2]> ({k})
    {y}_s = MatMul(q, {y}_t)
    {y}_p = Softmax <axis = -1> ({y}_s)
    {y} = MatMul({y}_p, {v})
"""


def heads(name, source, weight):
    return f"""
        {name}_m = MatMul({source}, {weight})
        {name}_r = Reshape({name}_m, split)
        {name} = Transpose <perm = [0, 2, 1, 3]> ({name}_r)
    """


QKV = heads("q", "x", "wq") + heads("k", "x", "wk") + heads("v", "x", "wv")
APPEND = "keys = Concat <axis = 2> (past_k, k)  values = Concat <axis = 2> (past_v, v)"
DECODER = f"g (float[batch, new, 32] x, {CACHE} past_k, {CACHE} past_v"
RESULTS = f"(float[batch, 2, new, 16] y, {LONGER} keys, {LONGER} values"

MODELS = {
    "concat": f"{DECODER}) => {RESULTS}) {{ {QKV} {APPEND} {ATTEND.format(y='y', k='keys', v='values')} }}",
    "attention": f"""{DECODER}) => {RESULTS}) {{
        {QKV} y, keys, values = Attention(q, k, v, , past_k, past_v)
    }}""",
    "multi_head": f"""{DECODER}) => (float[batch, new, 32] y, {LONGER} keys, {LONGER} values) {{
        q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)
        y, keys, values = com.microsoft.MultiHeadAttention <num_heads = 2> (q, k, v, , , , past_k, past_v)
    }}""",
    # As Whisper has it. The weights are read twice, so this stays two matmuls.
    "folded": f"""{DECODER}) => (float[items, new, 16] y, {LONGER} keys, {LONGER} values) {{
        {QKV} {APPEND}
        batch = Shape <end = 1> (x)  items = Add(batch, batch)  folded = Concat <axis = 0> (items, rest)
        q3 = Reshape(q, folded)  k3 = Reshape(keys, folded)  v3 = Reshape(values, folded)
        kt = Transpose <perm = [0, 2, 1]> (k3)  s = MatMul(q3, kt)  p = Softmax <axis = -1> (s)
        a = MatMul(p, v3)  most = ReduceMax <axes = [2]> (p)  y = Add(a, most)
    }}""",
    "group_query": f"""{DECODER}, int32[batch] last, int32 total_length)
        => (float[batch, new, 32] y, {LONGER} keys, {LONGER} values) {{
        q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)
        y, keys, values = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 2>
            (q, k, v, past_k, past_v, last, total_length)
    }}""",
    "scatter": f"""{DECODER}, int64[batch] start)
        => (float[batch, 2, new, 16] y, {CACHE} keys, {CACHE} values) {{
        {QKV} keys = TensorScatter(past_k, k, start)  values = TensorScatter(past_v, v, start)
        {ATTEND.format(y="y", k="keys", v="values")}
    }}""",
    "merged": f"""{DECODER}, {CROSS} past_cross, float[batch, frames, 32] encoded, bool[1] use_cache_branch)
        => {RESULTS}, float[a, 2, b, 16] present_cross) {{
        {QKV}
        y, keys, values, present_cross = If(use_cache_branch) <
            then_branch = later () => (float[] y1, float[] k1, float[] v1, float[] c1) {{
                k1 = Concat <axis = 2> (past_k, k)  v1 = Concat <axis = 2> (past_v, v)
                {ATTEND.format(y="a1", k="k1", v="v1")}
                {ATTEND.format(y="b1", k="past_cross", v="past_cross")}
                y1 = Add(a1, b1)  c1 = Identity(nothing)
            }},
            else_branch = first () => (float[] y2, float[] k2, float[] v2, float[] c2) {{
                k2 = Identity(k)  v2 = Identity(v)  {heads("c2", "encoded", "wk")}
                {ATTEND.format(y="a2", k="k2", v="v2")} {ATTEND.format(y="b2", k="c2", v="c2")}
                y2 = Add(a2, b2)
            }}>
    }}""",
    # The normalisation needs its whole input dense, so the cache cannot have room.
    "normalised": f"""{DECODER}) => {RESULTS}) {{
        {QKV} {APPEND} n = Softmax <axis = 2> (keys) {ATTEND.format(y="y", k="n", v="values")}
    }}""",
    "lstm": """g (float[new, batch, 32] x, float[1, batch, 8] h0, float[1, batch, 8] c0)
        => (float[new, 1, batch, 8] y, float[1, batch, 8] hn, float[1, batch, 8] cn) {
        y, hn, cn = LSTM <hidden_size = 8> (x, gates, back, , , h0, c0)
    }""",
}


def write_model(path, kind):
    random = np.random.default_rng(0)
    shapes = {"wq": (32, 32), "wk": (32, 32), "wv": (32, 32), "gates": (1, 32, 32), "back": (1, 32, 8)}
    weights = {name: 0.15 * random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    weights |= {"split": np.array([0, 0, 2, 16]), "nothing": np.zeros((0, 2, 1, 16), np.float32)}
    weights["rest"] = np.array([-1, 16])
    opset = {"attention": 23, "scatter": 24}.get(kind, 17)
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]>'
    model = onnx.parser.parse_model(header + MODELS[kind].replace("float[] ", ""))
    model.graph.initializer.extend(
        numpy_helper.from_array(weight, name) for name, weight in weights.items() if name in MODELS[kind]
    )
    onnx.save(model, path)
    return path
