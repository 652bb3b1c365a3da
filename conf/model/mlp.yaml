hidden_sizes: ${algorithm.hints.hidden_sizes}
activation: ${algorithm.hints.activation}
num_q_heads: ${algorithm.hints.num_q_heads}
critic_hidden_sizes: ${algorithm.hints.critic_hidden_sizes}
critic_layer_norm: ${algorithm.hints.critic_layer_norm}
critic_dropout: ${algorithm.hints.critic_dropout}
normalize_observations: ${algorithm.hints.normalize_observations}
renorm_warmup: 100_000
conv_channels: [16, 32, 32]
encoder_features: 50
encoder_keys: null
random_shift: 4
encoder: {}
actor: {}
critic: {}
