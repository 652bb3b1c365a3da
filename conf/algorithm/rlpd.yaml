# Reinforcement Learning with Prior Data (Ball et al. 2023). Name the demonstrations with demo_buffer.load_path.
defaults: [sac, _self_]
backup_entropy: false
critic_subsample_size: 2
actor_agg_q: mean
hints:
  num_q_heads: 10
  critic_layer_norm: true
