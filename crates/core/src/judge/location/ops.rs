//! What is known of ggml's ops: how much each may round, and what its parameters mean.

/// Products round their inputs to 8 or 16 bits. Healthy backends have been seen at 0.033.
pub const LOOSE: f64 = 0.05;
/// For half a layer, where the two agree to the bit unless nodes are fused.
pub const OF_FUSION: f64 = 0.02;
/// For an op that works in single precision. Healthy backends stay a hundred times below.
pub const TIGHT: f64 = 1e-4;
/// Where a node's parameters or integer inputs differ, this much shows that it matters.
pub const MIN_TOLERANCE: f64 = 1e-5;

/// By a part of the op's name.
const LIMITS: [(&str, f64); 13] = [
    ("MUL_MAT", LOOSE),
    ("OUT_PROD", LOOSE),
    ("ATTN", LOOSE),
    ("CONV", LOOSE),
    ("SSM", LOOSE),
    ("DELTA", LOOSE),
    ("WKV", LOOSE),
    // Ties may fall either way.
    ("ARGSORT", LOOSE),
    ("TOP_K", LOOSE),
    // The CPU reads these from a table of half precision.
    ("GELU", 5e-3),
    ("GEGLU", 5e-3),
    // A GPU's sines and exponentials are less exact.
    ("ROPE", 2e-3),
    ("SOFT_MAX", 1e-3),
];

pub fn limit(op: &str) -> f64 {
    LIMITS.iter().find(|(part, _)| op.contains(part)).map_or(TIGHT, |(_, limit)| *limit)
}

/// Those that change the result, by name, as text.
pub fn parameters(op: &str, raw: &[i32]) -> Vec<(&'static str, String)> {
    let (integers, floats): (&[_], &[_]) = match op {
        "ROPE" => (
            &[(1, "n_dims"), (2, "mode")],
            &[(5, "freq_base"), (6, "freq_scale"), (7, "ext_factor"), (8, "attn_factor")],
        ),
        "RMS_NORM" | "NORM" | "L2_NORM" => (&[], &[(0, "eps")]),
        "SCALE" => (&[], &[(0, "scale"), (1, "bias")]),
        "CLAMP" => (&[], &[(0, "min"), (1, "max")]),
        "SOFT_MAX" => (&[], &[(0, "scale"), (1, "max_bias")]),
        "FLASH_ATTN_EXT" => (&[], &[(0, "scale"), (1, "max_bias"), (2, "logit_softcap")]),
        _ => (&[], &[]),
    };
    let at = |index: usize| raw.get(index).copied().unwrap_or(0);
    let integers = integers.iter().map(|(index, name)| (*name, at(*index).to_string()));
    let float = |index| f32::from_bits(at(index).cast_unsigned()).to_string();
    integers.chain(floats.iter().map(|(index, name)| (*name, float(*index)))).collect()
}
