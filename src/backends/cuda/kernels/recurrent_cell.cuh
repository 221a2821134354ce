// What the kernels of a Recurrent share. It has T steps, B rows, D directions, H units and GATES gates.

#if !HAS_lengths
constexpr const i32* lengths = nullptr;
#endif
#if !HAS_hidden
constexpr const f32* hidden = nullptr;
#endif
#if !HAS_cell
constexpr const f32* cell = nullptr;
#endif
#if !HAS_reset_bias
constexpr const f32* reset_bias = nullptr;
#endif
#if !HAS_last_cell
constexpr f32* last_cell = nullptr;
#endif

/// An element of an input that is zeros if it is left out.
template <class Stored>
DEVICE f32 given(const Stored* input, idx place) {
  return input != nullptr ? widen(input[place]) : 0;
}
template <class Stored>
DEVICE void give(Stored* output, idx place, f32 value) {
  if (output != nullptr) output[place] = convert<Stored>(value);
}

/// The next hidden state of one unit.
DEVICE f32 advance(const f32* x, const f32* recalled, f32 before, f32& memory, f32 bias) {
  const auto gate = [&](int i) { return x[i] + recalled[i]; };
  if constexpr (GATES == 4) {
    memory = fn_sigmoid(gate(2)) * memory + fn_sigmoid(gate(0)) * fn_tanh(gate(3));
    return fn_sigmoid(gate(1)) * fn_tanh(memory);
  } else if constexpr (GATES == 3) {
    const f32 fresh = fn_tanh(x[2] + fn_sigmoid(gate(1)) * (recalled[2] + bias));
    return fresh + fn_sigmoid(gate(0)) * (before - fresh);
  } else {
    return RECTIFIES ? fn_relu(gate(0)) : fn_tanh(gate(0));
  }
}
