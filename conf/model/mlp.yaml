hidden_sizes: [256, 256]
activation: relu
renorm_warmup: 100_000
num_q_heads: ${algorithm.hints.num_q_heads}
critic_hidden_sizes: ${algorithm.hints.critic_hidden_sizes}
critic_layer_norm: ${algorithm.hints.critic_layer_norm}
critic_dropout: ${algorithm.hints.critic_dropout}
normalize_observations: ${algorithm.hints.normalize_observations}
