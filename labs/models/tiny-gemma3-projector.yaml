about: A random image encoder for tiny-gemma3, which makes four tokens of an image.
extends: generated.yaml
recipe:
  architecture: clip
  keys:
    projector_type: gemma3
    has_vision_encoder: true
    use_gelu: true
    vision.image_size: 32
    vision.patch_size: 4
    vision.embedding_length: 32
    vision.feed_forward_length: 64
    vision.projection_dim: 64
    vision.block_count: 1
    vision.attention.head_count: 1
    vision.attention.layer_norm_epsilon: 0.00001
    vision.image_mean: [0.5, 0.5, 0.5]
    vision.image_std: [0.5, 0.5, 0.5]
  tensors:
    v.patch_embd.weight: [32, 3, 4, 4]
    v.position_embd.weight: [64, 32]
    v.blk.0.attn_q.weight: [32, 32]
    v.blk.0.attn_k.weight: [32, 32]
    v.blk.0.attn_v.weight: [32, 32]
    v.blk.0.attn_out.weight: [32, 32]
    v.blk.0.ffn_up.weight: [64, 32]
    v.blk.0.ffn_down.weight: [32, 64]
    mm.soft_emb_norm.weight: [32]
    mm.input_projection.weight: [32, 64]
