# Twin Delayed DDPG (Fujimoto et al. 2018).
defaults: [ddpg, _self_]
batch_size: 256
n_step: 1
tau: 0.005
actor_agg_q: first
critic_actor_ratio: 2
target_update_freq: 2
target_noise: 0.2
noise:
  type: gaussian
  sigma: 0.1
actor_optim:
  lr: 1.0e-3
hints:
  hidden_sizes: [256, 256]
  num_q_heads: 2
