hidden_sizes: ${algorithm.hints.hidden_sizes}
activation: ${algorithm.hints.activation}
actor_batch_norm: ${algorithm.hints.actor_batch_norm}
num_q_heads: ${algorithm.hints.num_q_heads}
critic_hidden_sizes: ${algorithm.hints.critic_hidden_sizes}
critic_activation: ${algorithm.hints.critic_activation}
critic_layer_norm: ${algorithm.hints.critic_layer_norm}
critic_dropout: ${algorithm.hints.critic_dropout}
normalize_observations: ${algorithm.hints.normalize_observations}
renorm_warmup: 100_000
conv_channels: [16, 32, 32]
encoder_features: 50
encoder_keys: null
random_shift: ${algorithm.hints.random_shift}
encoder: {}
actor: {}
critic: {}
